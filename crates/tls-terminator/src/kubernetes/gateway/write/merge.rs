//! Lays the status that we want over the one that is there, keeping what others wrote and when each condition began.

use serde_json::{Value, json};

/// The most entries that the CRDs allow in a route's status and in a policy's.
const SHARED_LISTS: [(&str, &str, usize); 2] =
    [("parents", "parentRef", 32), ("ancestors", "ancestorRef", 16)];

pub(super) struct Merge<'a> {
    pub(super) controller: &'a str,
    pub(super) generation: i64,
    pub(super) now: &'a str,
}

impl Merge<'_> {
    /// The fields to write, or `None` if they are there already.
    pub(super) fn status(&self, old: &Value, mut wanted: Value) -> Option<Value> {
        self.conditions(old, &mut wanted);
        for listener in wanted.get_mut("listeners").and_then(Value::as_array_mut).into_iter().flatten() {
            let before = items(&old["listeners"]).iter().find(|other| other["name"] == listener["name"]);
            self.conditions(before.unwrap_or(&Value::Null), listener);
        }
        for (list, name, most) in SHARED_LISTS {
            if let Some(Value::Array(ours)) = wanted.get_mut(list) {
                *ours = self.shared(items(&old[list]), std::mem::take(ours), name);
                ours.truncate(most);
            }
        }
        let fields = wanted.as_object()?;
        fields.iter().any(|(name, value)| !is_same(&old[name], value)).then_some(wanted)
    }

    /// Every entry keeps its place, or two controllers would reorder them for ever.
    fn shared(&self, old: &[Value], mut ours: Vec<Value>, name: &str) -> Vec<Value> {
        let finish = |before: &Value, mut entry: Value| {
            entry["controllerName"] = self.controller.into();
            self.conditions(before, &mut entry);
            entry
        };
        let mut all = Vec::new();
        for before in old {
            if before["controllerName"] != self.controller {
                all.push(before.clone());
            } else if let Some(index) = ours.iter().position(|entry| entry[name] == before[name]) {
                all.push(finish(before, ours.remove(index)));
            }
        }
        all.extend(ours.into_iter().map(|entry| finish(&Value::Null, entry)));
        all
    }

    fn conditions(&self, old: &Value, wanted: &mut Value) {
        let Some(Value::Array(ours)) = wanted.get_mut("conditions") else { return };
        let old = items(&old["conditions"]);
        for condition in ours.iter_mut() {
            let is_unchanged =
                |other: &&Value| ["type", "status"].iter().all(|field| other[field] == condition[field]);
            let since = old.iter().find(is_unchanged).map(|other| other["lastTransitionTime"].clone());
            condition["lastTransitionTime"] = since.unwrap_or_else(|| json!(self.now));
            condition["observedGeneration"] = self.generation.into();
        }
        // A type with a domain is somebody else's.
        ours.extend(
            old.iter().filter(|other| other["type"].as_str().is_some_and(|it| it.contains('/'))).cloned(),
        );
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A client written in Go drops an empty list when it writes a status back, and may reorder the conditions.
fn is_same(old: &Value, new: &Value) -> bool {
    match new {
        Value::Array(new) => {
            let old = items(old);
            old.len() == new.len() && new.iter().all(|new| old.iter().any(|old| is_same(old, new)))
        }
        Value::Object(new) => new.iter().all(|(name, new)| is_same(&old[name], new)),
        _ => old == new,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(old: &Value, generation: i64, accepted: &str) -> Option<Value> {
        let entry = json!({ "parentRef": { "name": "ours" }, "conditions": [{ "type": "Accepted", "status": accepted }] });
        Merge { controller: "us", generation, now: &format!("time {generation}") }
            .status(old, json!({ "parents": [entry] }))
    }

    #[test]
    fn a_status_is_written_once_and_a_condition_keeps_its_time_while_it_holds() {
        let first = merged(&Value::Null, 1, "True").unwrap();
        assert_eq!(merged(&first, 1, "True"), None);
        let since = |status: Option<Value>| {
            status.unwrap()["parents"][0]["conditions"][0]["lastTransitionTime"].take()
        };
        assert_eq!(since(merged(&first, 2, "True")), "time 1");
        assert_eq!(since(merged(&first, 2, "False")), "time 2");
    }

    #[test]
    fn only_our_own_entries_are_removed() {
        let entry = |controller, name| json!({ "controllerName": controller, "parentRef": { "name": name } });
        let old = json!({ "parents": [entry("us", "gone"), entry("them", "ours")] });
        let parents = merged(&old, 1, "True").unwrap()["parents"].take();
        assert_eq!((items(&parents).len(), &parents[0]), (2, &entry("them", "ours")));
        let nothing =
            |old| Merge { controller: "us", generation: 1, now: "" }.status(old, json!({ "parents": [] }));
        assert_eq!(nothing(&Value::Null), None);
        assert_eq!(nothing(&old), Some(json!({ "parents": [entry("them", "ours")] })));
    }
}
