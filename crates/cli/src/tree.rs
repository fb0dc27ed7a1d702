//! Draws a trail as a tree of its branches.

use hopseal::{BranchView, DeliveryView, Heard, History, Verdict};
use termtree::Tree;

use crate::out::{count, plain};

/// Of a longer list, the start and the end are drawn.
const FOLD_ABOVE: usize = 40;

pub(crate) fn draw(history: &History, unfolded: bool) -> Tree<String> {
    let view = &history.view;
    let state = match (history.removed, view.empty_branches) {
        (Some(when), _) => format!("removed by retention at {when}"),
        (None, 0) => view.status.to_string(),
        (None, empty) => format!("{}, {}", view.status, count(empty, "empty branch", "empty branches")),
    };
    let mut branches = view.branches.iter().peekable();
    let part = view.part.map(|part| format!("  (part {} of {})", part.number, part.of)).unwrap_or_default();
    let title = plain(format_args!("trail {}  tenant {}  {state}{part}", view.id.root, view.id.tenant));
    let mut tree =
        Tree::new(title).with_leaves(subtrees(&mut branches, "", &|branch| draw_branch(history, branch, unfolded)));
    tree.extend(view.part.map(|part| part.to_string()));
    tree.extend(history.peers.iter().map(describe_peer));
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
    branches: &mut std::iter::Peekable<impl Iterator<Item = &'a BranchView>>,
    prefix: &str,
    draw: &impl Fn(&BranchView) -> Tree<String>,
) -> Vec<Tree<String>> {
    let mut trees = Vec::new();
    while let Some(branch) = branches.next_if(|next| next.branch.as_str().starts_with(prefix)) {
        let mut tree = draw(branch);
        tree.extend(subtrees(branches, &format!("{}/", branch.branch), draw));
        trees.push(tree);
    }
    trees
}

fn draw_branch(history: &History, branch: &BranchView, unfolded: bool) -> Tree<String> {
    let entitled = match &branch.entitled[..] {
        [] => "not opened".to_owned(),
        [agent] => format!("for {agent}"),
        [agent, others @ ..] => format!("for {agent} and {} more", others.len()),
    };
    let closed = if branch.closed { ", closed" } else { "" };
    let mut tree = Tree::new(plain(format_args!("{}  {}{closed}  ({entitled})", branch.branch, branch.status)));
    for list in [&branch.hops, &branch.held, &branch.rejected, &branch.dismissed] {
        tree.extend(fold(list, unfolded, |delivery| describe(history, delivery)));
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
    let (kept, hidden) = (FOLD_ABOVE / 4, items.len() - FOLD_ABOVE / 2);
    [lines(&items[..kept]), vec![format!("… {hidden} more, which --all shows")], lines(&items[kept + hidden..])]
        .concat()
}

fn describe(history: &History, delivery: &DeliveryView) -> String {
    let Some(reason) = delivery.decision.reason else {
        let mut line = format!("{}  {}", delivery.hash.short(), delivery.author);
        if let Some(hop) = history.delivery(delivery.number).map(|delivery| delivery.hop()) {
            let event = hop.event();
            let words =
                ["type", "task_id", "to"].into_iter().filter_map(|key| event.text(key)).collect::<Vec<_>>().join(" ");
            line += &format!("  {words}");
            if let [first, others @ ..] = hop.joins() {
                let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
                line += &format!("  joins {}{more}", first.short());
            }
        }
        return line;
    };
    let fate = match (delivery.dismissed, reason.verdict()) {
        (Some(how), _) => how.to_string(),
        (None, Verdict::Quarantine) => "held".to_owned(),
        (None, _) => "rejected".to_owned(),
    };
    format!("{fate} ({reason}): {}", delivery.explanation)
}
