//! From `allow` and `deny`, of which the first match decides, to two lists, of which the denials decide.

use ipnet::IpNet;

use crate::address::network;
use crate::kubernetes::ingress::values::MOST_ITEMS;
use crate::route::Access;

#[derive(Default)]
pub(super) struct Ranges {
    allowed: Vec<IpNet>,
    denied: Vec<IpNet>,
    /// What an `all` said. Nothing after it counts.
    others_pass: Option<bool>,
    is_used: bool,
}

impl Ranges {
    pub(super) fn add(&mut self, allows: bool, text: &str) -> Result<(), String> {
        self.is_used = true;
        let range = (text != "all").then(|| network(text)).transpose()?.map(|range| range.trunc());
        match range {
            _ if self.others_pass.is_some() => {}
            None => self.others_pass = Some(allows),
            Some(range) if allows => self.allowed.push(range),
            Some(range) => {
                let mut rest = vec![range];
                for hole in &self.allowed {
                    rest = rest.into_iter().flat_map(|range| without(range, hole)).collect();
                    if self.denied.len() + rest.len() > MOST_ITEMS {
                        return Err(format!("its exceptions make over {MOST_ITEMS} ranges"));
                    }
                }
                self.denied.extend(rest);
            }
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Option<Access> {
        let allow = (self.others_pass == Some(false)).then_some(self.allowed);
        self.is_used.then_some(Access { allow, deny: self.denied })
    }
}

fn without(range: IpNet, hole: &IpNet) -> Vec<IpNet> {
    match range.subnets(range.prefix_len() + 1) {
        _ if hole.contains(&range) => Vec::new(),
        Ok(halves) if range.contains(hole) => halves.flat_map(|half| without(half, hole)).collect(),
        _ => vec![range],
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn the_first_line_that_matches_decides(
            lines in prop::collection::vec((any::<bool>(), prop::option::weighted(0.9, (0..16u8, 28..=32u8))), 1..8)
        ) {
            let range = |(last, length)| format!("10.0.0.{last}/{length}");
            let mut ranges = Ranges::default();
            for (allows, given) in &lines {
                ranges.add(*allows, &given.map_or("all".into(), range)).unwrap();
            }
            let Access { allow, deny } = ranges.finish().unwrap();
            for client in (0..17).map(|last| IpAddr::from(Ipv4Addr::new(10, 0, 0, last))) {
                let has = |list: &[IpNet]| list.iter().any(|range| range.contains(&client));
                let first = lines.iter().find(|(_, given)| given.is_none_or(|it| has(&[range(it).parse().unwrap()])));
                prop_assert_eq!(allow.as_deref().is_none_or(has) && !has(&deny), first.is_none_or(|line| line.0));
            }
        }
    }
}
