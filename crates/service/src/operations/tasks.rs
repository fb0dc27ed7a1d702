//! Replaying, searching, importing, proving and erasing A2A traffic.

use futures_util::{StreamExt, TryStreamExt, stream};
use hopseal_api::tasks::{CompareTask, DigestMatch, Forget, Forgotten, GetTask, ImportCapture, MatchBody, Search};
use hopseal_api::{Error, Items, Page};
use hopseal_engine::a2a::card::KeySet;
use hopseal_engine::a2a::replay::{EventView, TaskHistory, TaskView};
use hopseal_engine::a2a::{BodyMatch, Erasure, Import, UnderHold};

use super::{Call, Execute};

impl Execute for GetTask {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        Ok(Page::whole(replay(&call, self).await?.iter().map(|task| view(&call, task)).collect()))
    }
}

impl Execute for CompareTask {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let Self { tenant, task_id, agent, attested_by, reported } = self;
        let tasks = replay(&call, GetTask { tenant, task_id, agent, attested_by }).await?;
        let [task] = &tasks[..] else {
            return Err(Error::invalid(format!(
                "{} tasks have that id; choose one to compare with --agent, --tenant or --attested-by",
                tasks.len()
            )));
        };
        let mut view = view(&call, task);
        view.differences = Some(call.instance.compare(task, reported.as_bytes()).await?);
        Ok(view)
    }
}

impl Execute for Search {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let limit = self.limit.unwrap_or(usize::MAX);
        let scopes = stream::iter(call.scopes(self.tenant.clone()));
        let trails =
            scopes.flat_map(move |tenant| call.instance.find(Self { tenant, ..self.clone() })).err_into::<Error>();
        let events = trails.map_ok(|events| stream::iter(events).map(|event| Ok(EventView::of(&event))));
        Ok(Items::new(events.try_flatten().take(limit)))
    }
}

impl Execute for ImportCapture {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let capture = self.capture.ok_or_else(|| Error::invalid("there is no capture; send a HAR file"))?;
        let mut import = Import::new(self.tenant);
        import.again = self.again;
        if let Some(jwks) = &self.jwks {
            import.card_keys = KeySet::from_json(jwks.as_bytes()).map_err(Error::invalid)?;
        }
        for named in &self.agent {
            let (url, id) = named.split_once('=').filter(|(_, id)| !id.is_empty()).ok_or_else(|| {
                Error::invalid("`agent` must be a URL and an id, such as https://h.example/b=billing")
            })?;
            import.agents.push((url.to_owned(), id.to_owned()));
        }
        Ok(call.instance.import(&call.caller.name, capture, import).await?)
    }
}

impl Execute for MatchBody {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let _turn = call.service.0.matching.acquire().await.map_err(Error::internal)?;
        let mut matches = Vec::new();
        for tenant in call.scopes(self.tenant) {
            let search = Search { tenant, task: self.task_id.clone(), ..Search::default() };
            matches.extend(call.instance.match_body(search, &self.body).await?);
        }
        Ok(Items::new(stream::iter(matches).map(|BodyMatch { record, member, digest, whole, opening, .. }| {
            Ok(DigestMatch { member, digest, opening: opening.to_string(), whole, record: EventView::of(&record) })
        })))
    }
}

impl Execute for Forget {
    async fn execute(self, call: Call) -> Result<Self::Answer, Error> {
        let erasure = match (&self.principal, self.digests) {
            (Some(name), false) => Erasure::Principal(name),
            (None, true) => Erasure::Digests,
            _ => return Err(Error::invalid("give either `principal` or `digests`")),
        };
        let under_hold = if self.despite_holds { UnderHold::Erase } else { UnderHold::Refuse };
        let erased = call.instance.forget(&call.caller.name, &self.tenant, erasure, under_hold).await?;
        Ok(Forgotten { tenant: self.tenant, erased })
    }
}

/// The tasks that are asked for: at least one.
async fn replay(call: &Call, wanted: GetTask) -> Result<Vec<TaskHistory>, Error> {
    let mut tasks = Vec::new();
    for tenant in call.scopes(wanted.tenant) {
        tasks.extend(call.instance.task(tenant.as_ref(), &wanted.task_id).await?);
    }
    tasks.retain(|task| wanted.agent.as_ref().is_none_or(|id| task.agent == *id));
    tasks.retain(|task| wanted.attested_by.as_ref().is_none_or(|id| task.attested_by == *id));
    if tasks.is_empty() {
        return Err(Error::not_found(
            "no accepted record is about that task; `hopseal find` and `hopseal held` show what there is",
        ));
    }
    Ok(tasks)
}

fn view(call: &Call, task: &TaskHistory) -> TaskView {
    TaskView::of(task, task.attested_by == call.instance.own_signer().id().as_str())
}
