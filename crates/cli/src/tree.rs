//! Draws a trail as a tree of its branches.

use foldhash::HashMap;
use hopseal::{BranchView, DeliveryView, Hash, Verdict};
use hopseal_api::peers::Heard;
use hopseal_api::trails::{AcceptedHop, Trail};
use termtree::Tree;

use crate::out::{count, plain};

/// Of a longer list, the start and the end are drawn.
const FOLD_ABOVE: usize = 40;

/// The trail must have come with its `events`.
pub(crate) fn draw(trail: &Trail, unfolded: bool) -> Tree<String> {
    let view = &trail.view;
    let hops: HashMap<_, _> = trail.events.iter().flatten().map(|hop| (hop.hash, hop)).collect();
    let state = match (trail.removed, view.empty_branches) {
        (Some(when), _) => format!("removed by retention at {when}"),
        (None, 0) => view.status.to_string(),
        (None, empty) => format!("{}, {}", view.status, count(empty, "empty branch", "empty branches")),
    };
    let mut branches = view.branches.iter().peekable();
    let part = view.part.map(|part| format!("  (part {} of {})", part.number, part.of)).unwrap_or_default();
    let title = plain(format_args!("trail {}  tenant {}  {state}{part}", view.id.root, view.id.tenant));
    let mut tree =
        Tree::new(title).with_leaves(subtrees(&mut branches, "", &|branch| draw_branch(&hops, branch, unfolded)));
    tree.extend(view.part.map(|part| part.to_string()));
    tree.extend(trail.peers.iter().map(describe_peer));
    tree
}

fn describe_peer(peer: &Heard) -> String {
    let heard =
        peer.last_heard.map_or_else(|| "never heard from".to_owned(), |heard| format!("last heard from at {heard}"));
    let behind =
        if peer.behind > 0 { format!(", {} unread", count(peer.behind, "record", "records")) } else { String::new() };
    format!("peer {}: {heard}{behind}{}", peer.name, if peer.caught { ", CAUGHT rewriting its log" } else { "" })
}

/// Branches come each before those below it, so those with `prefix` are the next ones.
fn subtrees<'a>(
    branches: &mut std::iter::Peekable<impl Iterator<Item = &'a BranchView<Hash>>>,
    prefix: &str,
    draw: &impl Fn(&BranchView<Hash>) -> Tree<String>,
) -> Vec<Tree<String>> {
    let mut trees = Vec::new();
    while let Some(branch) = branches.next_if(|next| next.branch.as_str().starts_with(prefix)) {
        let mut tree = draw(branch);
        tree.extend(subtrees(branches, &format!("{}/", branch.branch), draw));
        trees.push(tree);
    }
    trees
}

fn draw_branch(hops: &HashMap<Hash, &AcceptedHop>, branch: &BranchView<Hash>, unfolded: bool) -> Tree<String> {
    let entitled = match &branch.entitled[..] {
        [] => "not opened".to_owned(),
        [agent] => format!("for {agent}"),
        [agent, others @ ..] => format!("for {agent} and {} more", others.len()),
    };
    let closed = if branch.closed { ", closed" } else { "" };
    let mut tree = Tree::new(plain(format_args!("{}  {}{closed}  ({entitled})", branch.branch, branch.status)));
    tree.extend(fold(&branch.hops, unfolded, |hash| {
        hops.get(hash).map_or_else(|| hash.short(), |hop| describe_hop(hop))
    }));
    for list in [&branch.held, &branch.rejected, &branch.dismissed] {
        tree.extend(fold(list, unfolded, describe_unaccepted));
    }
    // A held delivery's doubt is its own explanation, which is drawn above.
    let of_held: foldhash::HashSet<_> =
        branch.held.iter().chain(&branch.dismissed).map(|held| &held.explanation).collect();
    let doubts: Vec<_> = branch.doubts.iter().filter(|doubt| !of_held.contains(doubt)).collect();
    tree.extend(fold(&doubts, unfolded, |doubt| format!("doubt: {doubt}")));
    tree
}

fn fold<T>(items: &[T], unfolded: bool, describe: impl Fn(&T) -> String) -> Vec<String> {
    let lines = |items: &[T]| items.iter().map(|item| plain(describe(item))).collect::<Vec<_>>();
    if unfolded || items.len() <= FOLD_ABOVE {
        return lines(items);
    }
    let kept = FOLD_ABOVE / 4;
    let hidden = items.len() - FOLD_ABOVE / 2;
    [lines(&items[..kept]), vec![format!("… {hidden} more, which --all shows")], lines(&items[kept + hidden..])]
        .concat()
}

fn describe_hop(hop: &AcceptedHop) -> String {
    let words: Vec<_> = ["type", "task_id", "to"].into_iter().filter_map(|key| hop.event.text(key)).collect();
    let mut line = format!("{}  {}  {}", hop.hash.short(), hop.author, words.join(" "));
    if let [first, others @ ..] = &hop.joins[..] {
        let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        line += &format!("  joins {}{more}", first.short());
    }
    line
}

fn describe_unaccepted(delivery: &DeliveryView) -> String {
    let fate = match (delivery.dismissed, delivery.decision.verdict()) {
        (Some(how), _) => how.to_string(),
        (None, Verdict::Quarantine) => "held".to_owned(),
        (None, _) => "rejected".to_owned(),
    };
    let reason = delivery.decision.reason.map(|reason| reason.to_string()).unwrap_or_default();
    format!("{fate} ({reason}): {}", delivery.explanation)
}
