//! Trails of the shapes that a drawing has to cope with. Each is the same in every run.

use hopseal::{Delivery, Event, Signer, SigningKey, Tenant, Tenants, Trust};

use crate::{Forger, START, acme, agent, diamond, on, seed, trusting};

/// Markup, quotes, Mermaid's syntax, right-to-left text, an override of direction, and what XML can't hold.
pub const HOSTILE: &str =
    "<img src=x onerror=alert(1)>\"']]>&amp; `%%{init:{}}%%`$$x$$ fa:fa-user שלום \u{202e}عالم\u{ffff}";

fn hostile_agent() -> Signer {
    Signer::new(HOSTILE.parse().unwrap(), SigningKey::from_seed(&seed("hostile"), "<b>\"k\"</b>".parse().unwrap()))
}

/// Trusts the signers of all shapes, but for the stranger in [`held`].
pub fn trust() -> Trust {
    let mut trust = trusting(&["a", "b", "c", "d"]);
    trust.insert(hostile_agent().member(Tenants::All).unwrap());
    trust
}

fn state(task: &str, to: &str) -> Event {
    Event::new("transition").with("task_id", task).with("to", format!("TASK_STATE_{to}"))
}

/// C's hop after `previous`, on a branch that isn't C's.
fn intrusion(previous: &Delivery) -> Delivery {
    let (branch, trail) = (previous.branch().as_str(), previous.hop().trail());
    let payload = serde_json::json!({
        "v": 1, "iss": agent("c").id(), "tenant": trail.tenant, "ts": START, "trail": trail.root, "branch": branch,
        "event": {"type": "action"},
    });
    on(branch, &Forger("c-1").hop(Some(previous.hop().hash()), payload.to_string()))
}

/// The diamond, with B's hop redelivered on C's branch.
pub fn incident(tenant: &Tenant, nonce: &str) -> Vec<Delivery> {
    let [root, from_b, from_c, from_d] = diamond(tenant, nonce);
    let replay = on("main/c", from_b.hop());
    vec![root, from_b, replay, from_c, from_d]
}

/// B tells two stories, and goes on with both.
pub fn fork() -> Vec<Delivery> {
    let [a, b] = ["a", "b"].map(agent);
    let root = a.start(&acme(), Event::new("request")).nonce("fork").open("b", [b.id()]).sign(START).unwrap();
    let working = b.enter(&root, "b", state("refund", "WORKING")).sign(START).unwrap();
    let [asks, acts] =
        ["INPUT_REQUIRED", "COMPLETED"].map(|to| b.follow(&working, state("refund", to)).sign(START).unwrap());
    let canceled = b.follow(&asks, state("refund", "CANCELED")).sign(START).unwrap();
    let paid = b.follow(&acts, Event::new("action")).sign(START).unwrap();
    let result = a.follow(&root, Event::new("result")).join(&paid).close().sign(START).unwrap();
    vec![root, working, asks, acts, canceled, paid, result]
}

/// Deliveries that wait for a predecessor, for a joined hop and for a key, and one from an agent that isn't entitled.
pub fn held(tenant: &Tenant) -> Vec<Delivery> {
    let [a, b, c, stranger] = ["a", "b", "c", "stranger"].map(agent);
    let root = a.start(tenant, Event::new("request")).nonce("held").open("b", [b.id()]);
    let root = root.open("c", [c.id()]).open("s", [stranger.id()]).sign(START).unwrap();
    let first = b.enter(&root, "b", state("ship", "SUBMITTED")).sign(START).unwrap();
    let lost = b.follow(&first, state("ship", "WORKING")).sign(START).unwrap();
    let orphan = b.follow(&lost, state("ship", "COMPLETED")).close().sign(START).unwrap();
    let unknown = stranger.enter(&root, "s", state("quote", "WORKING")).sign(START).unwrap();
    let joining = a.follow(&root, Event::new("result")).join(&orphan).sign(START).unwrap();
    let intruder = intrusion(&first);
    vec![root, first, orphan, unknown, joining, intruder]
}

/// A root that opens `width` branches and joins them all. One hop is redelivered to the last branch.
pub fn fan_out(width: usize) -> Vec<Delivery> {
    let [a, b] = ["a", "b"].map(agent);
    let names: Vec<_> = (0..width).map(|number| format!("w{number:03}")).collect();
    let root = a.start(&acme(), Event::new("request")).nonce("fan-out");
    let root = names.iter().fold(root, |root, name| root.open(name, [b.id()])).sign(START).unwrap();
    let (mut all, mut result) = (vec![root.clone()], a.follow(&root, Event::new("result")));
    for name in &names {
        let working = b.enter(&root, name, state(name, "WORKING")).sign(START).unwrap();
        let done = b.follow(&working, state(name, "COMPLETED")).close().sign(START).unwrap();
        result = result.join(&done);
        all.extend([working, done]);
    }
    all.push(result.close().sign(START).unwrap());
    all.push(on(&format!("main/{}", names[width - 1]), all[width | 1].hop()));
    all
}

/// One branch of `length` hops, with an intruder halfway down.
pub fn chain(length: usize) -> Vec<Delivery> {
    let a = agent("a");
    let mut all = vec![a.start(&acme(), Event::new("request")).nonce("chain").sign(START).unwrap()];
    for step in 1..length {
        all.push(a.follow(&all[step - 1], Event::new("action").with("step", step as i64)).sign(START).unwrap());
    }
    all.push(intrusion(&all[length / 2]));
    all
}

/// [`HOSTILE`] wherever a signer chooses the words, on an accepted hop, a replay and a held one.
pub fn hostile() -> Vec<Delivery> {
    let signer = hostile_agent();
    let event = || Event::new(HOSTILE).with("task_id", HOSTILE).with("note", "line\nbreak\u{0}</code></svg><script>");
    let root = signer.start(&acme(), event()).nonce("hostile").open("x", [signer.id()]).sign(START).unwrap();
    let lost = signer.follow(&root, event()).sign(START).unwrap();
    let orphan = signer.follow(&lost, event()).sign(START).unwrap();
    vec![root.clone(), on("main/x", root.hop()), orphan]
}

/// A task that is approved and later leaves its terminal state, its agent's card, and a burst of cancellations.
pub fn tasks() -> Vec<Delivery> {
    let [a, b] = ["a", "b"].map(agent);
    let card = Event::new("card").with("agent", b.id().as_str()).with("outcome", "valid").with("kid", "card-1");
    let card = a.start(&acme(), card.with("extended", false).with("digest", "0f")).nonce("card").sign(START).unwrap();
    let asked = state("invoice", "WORKING").with("principal", "shop").with("context_id", "order-7");
    let root = a.start(&acme(), asked).nonce("tasks").open("b", [b.id()]).sign(START).unwrap();
    let first = b.enter(&root, "b", state("payout", "SUBMITTED").with("principal", "billing")).sign(START).unwrap();
    let approval =
        Event::new("approval").with("task_id", "payout").with("principal", "finance-lead").with("scope", "pay");
    let mut all = vec![card, root, first];
    for event in [state("payout", "AUTH_REQUIRED"), approval, state("payout", "COMPLETED"), state("payout", "WORKING")]
    {
        all.push(b.follow(&all[all.len() - 1], event).sign(START).unwrap());
    }
    let canceled = |task: &str| a.start(&acme(), state(task, "CANCELED").with("principal", "sweeper")).nonce(task);
    all.extend((0..25).map(|number| canceled(&format!("job-{number}")).sign(START).unwrap()));
    all
}
