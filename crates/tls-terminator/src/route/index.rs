//! One host's routes, in a radix tree of the text that each pattern starts with. Only those on a path's way down the
//! tree are tried.

use std::cmp::Reverse;
use std::sync::Arc;

use super::pattern::PathMatch;
use super::rule::Route;

#[derive(Clone)]
pub(crate) struct Index {
    /// The root is first. A list, so that a deep tree is not dropped by recursion.
    nodes: Vec<Node>,
    entries: usize,
    /// False while every route takes every path.
    pub(super) tells_paths_apart: bool,
}

#[derive(Clone, Default)]
struct Node {
    /// In lower case, since some patterns ignore case.
    label: Vec<u8>,
    parent: Option<usize>,
    /// By the first byte of their labels.
    children: Vec<(u8, usize)>,
    /// The highest rank is first.
    entries: Vec<Entry>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) path: PathMatch,
    pub(super) route: Arc<Route>,
    rank: Rank,
}

/// The path's precedence, that of the conditions, and then the order of arrival.
type Rank = ((bool, usize), (bool, usize, usize), Reverse<usize>);

impl Default for Index {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], entries: 0, tells_paths_apart: false }
    }
}

impl FromIterator<(PathMatch, Arc<Route>)> for Index {
    fn from_iter<I: IntoIterator<Item = (PathMatch, Arc<Route>)>>(routes: I) -> Self {
        let mut index = Self::default();
        for (path, route) in routes {
            index.add(path, route);
        }
        index
    }
}

impl Index {
    /// Adds the routes of another, in the order in which they came to it.
    pub(super) fn absorb(&mut self, other: &Self) {
        let mut entries: Vec<_> = other.nodes.iter().flat_map(|node| &node.entries).collect();
        entries.sort_by_key(|entry| entry.rank.2.0);
        for entry in entries {
            self.add(entry.path.clone(), Arc::clone(&entry.route));
        }
    }

    /// False if an earlier route has this path and these conditions.
    pub(crate) fn add(&mut self, path: PathMatch, route: Arc<Route>) -> bool {
        let node = self.node_for(&path.literal_start().to_ascii_lowercase());
        let entries = &mut self.nodes[node].entries;
        if entries.iter().any(|other| other.path == path && other.route.conditions == route.conditions) {
            return false;
        }
        self.entries += 1;
        self.tells_paths_apart |= !path.matches_everything();
        let rank = (path.precedence(), route.conditions.precedence(), Reverse(self.entries));
        entries.insert(entries.partition_point(|other| other.rank > rank), Entry { path, route, rank });
        true
    }

    /// Of those that `path` could match, the highest that `accepts` takes.
    pub(super) fn best(&self, path: &[u8], mut accepts: impl FnMut(&Entry) -> bool) -> Option<&Entry> {
        let mut best: Option<&Entry> = None;
        for node in self.upwards(self.descend(path).0) {
            let to_beat = best.map(|best| &best.rank);
            let mut better = node.entries.iter().take_while(|entry| Some(&entry.rank) > to_beat);
            best = better.find(|entry| accepts(entry)).or(best);
        }
        best
    }

    /// Whether all paths that begin with `start` match the same patterns.
    pub(super) fn is_settled_by(&self, start: &[u8]) -> bool {
        let (node, could_go_on) = self.descend(start);
        !could_go_on && self.upwards(node).flat_map(|node| &node.entries).all(|entry| !entry.path.is_regex())
    }

    /// The deepest node whose text `path` starts with, and whether `path` ended before it left the tree.
    fn descend(&self, mut path: &[u8]) -> (usize, bool) {
        let mut node = 0;
        while let Some(first) = path.first() {
            let Some(child) = self.child(node, first.to_ascii_lowercase()) else { return (node, false) };
            let label = &self.nodes[child].label;
            let length = label.len().min(path.len());
            let agrees = path[..length].eq_ignore_ascii_case(&label[..length]);
            if !agrees || length < label.len() {
                return (node, agrees);
            }
            (node, path) = (child, &path[length..]);
        }
        (node, true)
    }

    fn upwards(&self, node: usize) -> impl Iterator<Item = &Node> {
        std::iter::successors(Some(&self.nodes[node]), |node| Some(&self.nodes[node.parent?]))
    }

    fn child(&self, node: usize, first: u8) -> Option<usize> {
        self.nodes[node].children.iter().find(|(byte, _)| *byte == first).map(|(_, child)| *child)
    }

    fn node_for(&mut self, mut text: &[u8]) -> usize {
        let mut node = 0;
        while let Some(&first) = text.first() {
            let Some(child) = self.child(node, first) else { return self.attach(node, text) };
            let label = &self.nodes[child].label;
            let (length, shared) = (label.len(), label.iter().zip(text).take_while(|(a, b)| a == b).count());
            node = if shared == length { child } else { self.split(node, child, &text[..shared]) };
            text = &text[shared..];
        }
        node
    }

    /// Puts a node between the two, which takes over the `start` of the child's label.
    fn split(&mut self, parent: usize, child: usize, start: &[u8]) -> usize {
        self.nodes[parent].children.retain(|(_, other)| *other != child);
        let between = self.attach(parent, start);
        let lower = &mut self.nodes[child];
        lower.label.drain(..start.len());
        lower.parent = Some(between);
        let first = lower.label[0];
        self.nodes[between].children.push((first, child));
        between
    }

    fn attach(&mut self, parent: usize, label: &[u8]) -> usize {
        let node = self.nodes.len();
        self.nodes.push(Node { label: label.to_vec(), parent: Some(parent), ..Node::default() });
        self.nodes[parent].children.push((label[0], node));
        node
    }
}
