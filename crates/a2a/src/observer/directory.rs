//! Which agent is behind a URL. It is the origin, unless a card or the operator says otherwise.

use crate::Safe;
use crate::recent::Recent;
use crate::wire::json::Object;
use crate::wire::{Address, Call};

const UNKNOWN_AGENT: &str = "unknown";

#[derive(Debug, Default)]
pub(super) struct Directory {
    /// The operator's names, by URL prefix.
    named: Vec<(String, Safe)>,
    /// The URLs at which A2A is spoken.
    endpoints: Recent<String, Option<Endpoint>>,
    /// The agents that were told to call each webhook.
    hooks: Recent<Safe, Vec<Safe>>,
}

#[derive(Debug)]
struct Endpoint {
    agent: Safe,
    /// Whether this is an interface's URL, so that the next path segment may be a tenant.
    is_interface: bool,
}

pub(super) struct Place {
    pub(super) agent: Safe,
    pub(super) tenant_in_path: Option<Safe>,
    /// Whether A2A is known to be spoken there.
    pub(super) known: bool,
}

impl Directory {
    pub(super) fn name(&mut self, prefix: &Address, agent: Safe) {
        self.named.push(([&prefix.origin, prefix.path()].concat(), agent));
    }

    pub(super) fn locate(&self, call: &Call) -> Place {
        let depth = call.prefix.len();
        let urls: Vec<_> = (0..=depth).rev().map(|depth| url(call, depth)).collect();
        let named = urls.iter().find_map(|url| self.named.iter().find(|(prefix, _)| prefix == url));
        let endpoint = |above: usize| self.endpoints.get(urls.get(above)?)?.as_ref();
        let is_interface = |above| endpoint(above).is_some_and(|endpoint| endpoint.is_interface);
        let has_tenant = call.is_rest && !is_interface(0) && is_interface(1);
        let nearest = (0..=depth).find_map(endpoint).map(|endpoint| &endpoint.agent);
        Place {
            agent: call.agent.as_ref().or(named.map(|(_, agent)| agent)).or(nearest).unwrap_or(&call.origin).clone(),
            tenant_in_path: call.prefix.last().filter(|_| has_tenant).cloned(),
            known: call.agent.is_some() || endpoint(0).is_some() || has_tenant,
        }
    }

    /// Notes that A2A is spoken where `call` went.
    pub(super) fn confirm(&mut self, call: &Call, agent: &Safe) {
        // Clients repeat the path's tenant in the body, which shows where the interface ends.
        let has_tenant =
            call.is_rest && call.prefix.last().is_some_and(|last| Some(last) == call.caller.a2a_tenant.as_ref());
        let endpoint = self.endpoints.entry(&url(call, call.prefix.len() - usize::from(has_tenant)));
        endpoint.get_or_insert(Endpoint { agent: agent.clone(), is_interface: false }).is_interface |= has_tenant;
    }

    /// Makes the URL of `call` an agent of its own.
    pub(super) fn split_off(&mut self, call: &Call) -> Safe {
        let endpoint = Endpoint { agent: call.place.clone(), is_interface: true };
        *self.endpoints.entry(&url(call, call.prefix.len())) = Some(endpoint);
        call.place.clone()
    }

    /// The agent whose public card `call` asks for.
    pub(super) fn owner_of_card(&self, call: &Call, located: Safe) -> Safe {
        let is_named = call.agent.is_some() || self.named.iter().any(|(_, agent)| *agent == located);
        if is_named { located } else { call.place.clone() }
    }

    /// Learns a card's interfaces, but only on the origin that served it: a card can't claim another host's traffic.
    pub(super) fn learn_card(&mut self, call: &Call, agent: &Safe, served: &[u8]) {
        let Some(card) = Object::from_bytes(served) else { return };
        let listed = card.objects("supportedInterfaces").chain(card.objects("additionalInterfaces"));
        let addresses = listed.chain([card]).filter_map(|holder| Address::parse(&holder.text("url")?));
        let own = addresses.filter(|address| address.origin == *call.origin);
        let interfaces = own.map(|address| ([&address.origin, address.path()].concat(), true));
        for (url, is_interface) in [(url(call, call.prefix.len()), false)].into_iter().chain(interfaces) {
            // An agent that was first met without its card keeps the name that its records have.
            let endpoint = self.endpoints.entry(&url).get_or_insert(Endpoint { agent: agent.clone(), is_interface });
            endpoint.is_interface |= is_interface;
        }
    }

    pub(super) fn learn_hook(&mut self, hook: &Safe, agent: &Safe) {
        let agents = self.hooks.entry(hook);
        if !agents.contains(agent) {
            agents.push(agent.clone());
        }
    }

    pub(super) fn senders(&self, call: &Call) -> &[Safe] {
        call.hook.as_ref().and_then(|hook| self.hooks.get(hook)).map_or(&[], Vec::as_slice)
    }

    /// The only agent that was told of this webhook.
    pub(super) fn likely_sender(&self, call: &Call) -> Safe {
        match self.senders(call) {
            [only] => only.clone(),
            _ => Safe::vetted(UNKNOWN_AGENT),
        }
    }
}

fn url(call: &Call, depth: usize) -> String {
    call.prefix[..depth].iter().fold(call.origin.to_string(), |url, segment| url + "/" + segment)
}
