//! Finding trails, whether the index is in memory, stored or rebuilt.

use hopseal::{Event, Field, Instance, Query, Tenant};
use hopseal_tests::{DAY, START, acme, agent, trusting};

use crate::rig::Rig;

#[tokio::test]
async fn trails_are_found_by_terms_time_and_prefix() {
    let mut rig = Rig::new(trusting(&["a", "b"])).await;
    let (trace, globex): (_, Tenant) = (|n: u32| format!("{:032x}", n % 10), "globex".parse().unwrap());
    let mut roots = Vec::new();
    for n in 0..300 {
        let event = Event::new("t")
            .with("task_id", format!("t-{n}"))
            .with("traceparent", format!("00-{}-{n:016x}-01", trace(n)));
        let tenant = if n % 3 == 0 { globex.clone() } else { acme() };
        roots.push(agent(if n % 2 == 0 { "a" } else { "b" }).start(&tenant, event).sign(START).unwrap());
    }
    for hundred in roots.chunks(100) {
        rig.restart().await;
        rig.send_all(hundred).await;
        rig.clock.advance(DAY);
    }

    for stage in ["partly in memory", "rebuilt"] {
        let numbers = async |query| -> Vec<u32> {
            let task = |history: &hopseal::History| {
                history.delivery(0).unwrap().hop().event().text("task_id").unwrap()[2..].parse().unwrap()
            };
            rig.found(query).await.iter().map(task).collect()
        };
        let of_acme = || Query::default().tenant(acme());
        let expected = |keep: fn(&u32) -> bool| (0..300).filter(|n| n % 3 != 0).filter(keep).collect::<Vec<_>>();
        assert_eq!(numbers(of_acme()).await, expected(|_| true), "{stage}");
        assert_eq!(numbers(Query::default().with(Field::Task, "t-252")).await, [252]);
        assert_eq!(numbers(of_acme().with(Field::Task, "t-252")).await, [0; 0]);
        assert_eq!(numbers(of_acme().with(Field::Context, "t-1")).await, [0; 0]);
        assert_eq!(numbers(of_acme().with(Field::Trace, &trace(7))).await, expected(|n| n % 10 == 7));
        let by_b = of_acme().with(Field::Agent, "https://b.example");
        assert_eq!(
            numbers(by_b.clone().with(Field::Trace, &format!("00-{}-ffff-01", trace(3)))).await,
            expected(|n| n % 10 == 3)
        );
        assert_eq!(numbers(by_b.with(Field::Trace, &trace(4))).await, [0; 0]);
        let second_day = of_acme().observed(Some(START.after(DAY)), Some(START.after(2 * DAY)));
        assert_eq!(numbers(second_day).await, expected(|n| (100..200).contains(n)));
        assert_eq!(numbers(of_acme().newest_first().at_most_per_log(3)).await, [299, 298, 296]);

        let id = roots[7].hop().trail();
        assert_eq!(rig.trails_starting_with(&id.root.to_string()[..9].to_uppercase()).await.unwrap(), [id]);
        assert_eq!(rig.trails_starting_with("").await.unwrap().len(), 300);
        assert_eq!(rig.trails_starting_with("zé").await.unwrap(), []);

        rig.clone().close().await.unwrap();
        Instance::open_reindexed(rig.storage.clone(), rig.clock.config(None)).await.unwrap().close().await.unwrap();
        rig.restart().await;
    }
}
