//! Finding trails, whether the index is in memory, stored or rebuilt.

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use hopseal::a2a::Search;
use hopseal::{Error, Event, Field, Hash, Instance, Query, Tenant};
use hopseal_tests::{DAY, START, acme, agent, diamond, trusting};

use crate::rig::Rig;
use crate::world::MEMBERS;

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

/// Every page of a listing, with each cursor passed on as text. Also returns how many pages there were.
async fn listed(rig: &Rig, query: &Query) -> (Vec<Hash>, usize) {
    let mut roots = Vec::new();
    let mut after = None;
    for pages in 1.. {
        let page = rig.list(&acme(), query, after, 7, |_| true).await.unwrap();
        roots.extend(page.trails.iter().map(|history| history.view.id.root));
        match page.next {
            Some(next) => after = Some(next.to_string().parse().unwrap()),
            None => return (roots, pages),
        }
    }
    unreachable!()
}

#[tokio::test]
async fn a_listing_and_a_stream_give_the_same_trails_for_every_query() {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    let trails = Vec::from_iter((0..100).map(|nonce| diamond(&acme(), &nonce.to_string())));
    rig.send_all(trails.iter().map(|hops| &hops[0])).await;
    rig.clock.advance(DAY);
    // The first hop of B is missing from every third, so that D's is held.
    for (nth, hops) in trails.iter().enumerate().rev() {
        rig.send_all(&hops[if nth % 3 == 0 { 2 } else { 1 }..]).await;
    }
    let all = Query::default;
    let common = || all().with(Field::Type, "transition");
    let queries = [
        (all(), 100),
        (all().latest_first(), 100),
        (all().held(), 34),
        (all().held().at_most_per_log(10), 10),
        (all().at_most_per_log(20), 20),
        (all().tenant("globex".parse::<Tenant>().unwrap()), 0),
        (all().observed(Some(START.after(DAY)), None), 100),
        (common().with(Field::Agent, "https://b.example"), 66),
        (common().with(Field::Agent, "https://b.example").latest_first(), 66),
    ];
    for (query, count) in queries {
        for query in [query.clone(), query.scan_limit(3)] {
            let streamed = Vec::from_iter(rig.found(query.clone()).await.iter().map(|history| history.view.id.root));
            assert_eq!(streamed.len(), count, "{query:?}");
            assert_eq!(listed(&rig, &query).await.0, streamed, "{query:?}");
        }
    }
    let newest = Vec::from_iter(trails.iter().rev().map(|hops| hops[0].hop().hash()));
    assert_eq!(listed(&rig, &all().newest_first()).await.0, newest);
    // The rare term is looked up, though it is given last.
    assert_eq!(listed(&rig, &common().with(Field::Task, "a-99").scan_limit(3)).await, (vec![newest[0]], 1));
    let foreign = rig.list(&acme(), &common(), "5-9-0".parse().ok(), 7, |_| true).await;
    assert!(matches!(foreign, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn trails_events_and_decisions_are_streams() {
    let rig = Rig::new(trusting(&MEMBERS)).await;
    let mut follow = rig.follow(&acme(), Some(0));
    assert!(follow.try_next().now_or_never().is_none());
    for nonce in ["1", "2", "3"] {
        rig.send_all(&diamond(&acme(), nonce)).await;
    }
    // A poll that was left unfinished takes nothing from a direct call.
    assert_eq!(follow.next().await.unwrap().len(), 12);
    rig.send_all(&diamond(&acme(), "4")).await;
    assert_eq!(follow.try_next().await.unwrap().unwrap().len(), 4);
    assert_eq!(follow.position(), rig.size(Some(&acme())));

    assert_eq!(rig.trails(Query::default()).try_collect::<Vec<_>>().await.unwrap().len(), 4);
    assert_eq!(rig.find(Search::default()).try_concat().await.unwrap().len(), 16);
    assert!(format!("{:?}", *rig).contains(rig.key().name()));

    (*rig).clone().close().await.unwrap();
    assert!(matches!(follow.collect::<Vec<_>>().await[..], [Err(Error::Closed)]));
}
