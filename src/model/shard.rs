//! One of several processes that split a cluster by namespace.

use std::{hash::Hasher, str::FromStr};

use fnv::FnvHasher;

/// It owns the namespaces whose hash is in its share of the range. The hash is the one that the API server's
/// `shardSelector` uses, so that a server which has that and one which has not agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shard {
    index: u32,
    count: u32,
}

impl Shard {
    fn bound(self, index: u32) -> u128 {
        (1 << 64) * u128::from(index) / u128::from(self.count)
    }

    /// Exactly one shard owns each namespace, and the empty one too.
    pub fn owns(self, namespace: &str) -> bool {
        let mut hasher = FnvHasher::default();
        hasher.write(namespace.as_bytes());
        (self.bound(self.index)..self.bound(self.index + 1)).contains(&hasher.finish().into())
    }

    /// Every shard sees the objects that have no namespace.
    pub fn sees(self, namespace: &str) -> bool {
        namespace.is_empty() || self.owns(namespace)
    }

    /// The value of `shardSelector`, escaped for a query.
    pub fn selector(self) -> String {
        let start = self.bound(self.index);
        let end = self.bound(self.index + 1);
        format!("shardRange(object.metadata.namespace,%20%27{start:#018x}%27,%20%27{end:#018x}%27)")
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (index, count) = text.split_once('/').unwrap_or_default();
        let shard = index.parse().ok().zip(count.parse().ok()).map(|(index, count)| Self { index, count });
        shard
            .filter(|shard| shard.index < shard.count)
            .ok_or("expected INDEX/COUNT, counting from 0, such as 0/3, 1/3 or 2/3")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_splits_the_range_of_the_api_server_s_hash() {
        // FNV-1a of "default" is 0xebada5168620c5fe, which is 0.9206 of the range.
        let owners = (0..1000).filter(|index| Shard { index: *index, count: 1000 }.owns("default")).collect::<Vec<_>>();
        assert_eq!(owners, [920]);
        assert_eq!(
            "1/2".parse::<Shard>().unwrap().selector(),
            "shardRange(object.metadata.namespace,%20%270x8000000000000000%27,%20%270x10000000000000000%27)"
        );
        assert!(["3/3", "0/0", "1", "-1/2"].iter().all(|text| text.parse::<Shard>().is_err()));
    }
}
