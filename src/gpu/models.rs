//! Known cards. `cards.csv` lists them in order of size, with a source for each figure.

use std::sync::LazyLock;

use serde::{Deserialize, Deserializer, de};

use super::rates::Rates;
use super::units::{MIB, SizeError};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct CardModel {
    /// What `--gpu` takes.
    pub name: String,
    pub title: String,
    pub sold_gb: u32,
    /// It stands for its size, as the card of that size that people most often train on.
    pub most_used: bool,
    /// The lowest total found in public logs, before the CUDA context is taken off.
    pub capacity_mib: u64,
    /// CUDA compute capability, major and minor.
    #[serde(rename = "compute_capability", deserialize_with = "read_compute")]
    pub compute: (u32, u32),
    /// Streaming multiprocessors.
    pub processors: u32,
    /// A card that the user only describes has none.
    #[serde(skip)]
    pub rates: Option<Rates>,
}

impl CardModel {
    pub fn capacity_bytes(&self) -> u64 {
        self.capacity_mib * MIB
    }
}

const TABLE: &str = include_str!("cards.csv");

pub static CARDS: LazyLock<Vec<CardModel>> = LazyLock::new(|| {
    let cards = rows().zip(rows().map(Some));
    Vec::from_iter(cards.map(|(card, rates)| CardModel { rates, ..card }))
});

fn rows<T: de::DeserializeOwned>() -> impl Iterator<Item = T> {
    let rows = csv::Reader::from_reader(TABLE.as_bytes()).into_deserialize();
    rows.map(|row| row.expect("a test reads every row"))
}

/// Reads a compute capability such as `8.6`.
pub fn parse_compute(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once('.')?;
    let (major, minor) = (major.parse().ok()?, minor.parse().ok()?);
    // PyTorch has never run below 5.0, and CUDA gives the minor number one digit.
    ((5..=20).contains(&major) && minor < 10).then_some((major, minor))
}

fn read_compute<'de, D: Deserializer<'de>>(cell: D) -> Result<(u32, u32), D::Error> {
    parse_compute(&String::deserialize(cell)?)
        .ok_or_else(|| de::Error::custom("not a compute capability"))
}

/// Words of a product name that do not tell our cards apart, longest spelling first.
const FILLER: &[&str] = &[
    "nvidia",
    "geforce",
    "tesla",
    "quadro",
    "generation",
    "pascal",
    "blackwell",
    "rtx",
    "gtx",
    "pcie",
    "sxm2",
    "sxm4",
    "sxm5",
    "sxm",
    "hbm3",
];

/// Reduces `NVIDIA GeForce RTX 2080 Ti`, `rtx-2080-ti` and `2080ti` to the same text.
fn essence(name: &str) -> String {
    let mut text = name.to_lowercase();
    text.retain(char::is_alphanumeric);
    let text = FILLER
        .iter()
        .fold(text, |text, word| text.replace(word, ""));
    text.replace("gb", "g")
}

/// Looks a card up by name, as people or `nvidia-smi` write it.
pub fn find(name: &str) -> Result<&'static CardModel, SizeError> {
    let typed = essence(name);
    let matches = |card: &&CardModel| {
        let known = essence(&card.name);
        let size = format!("{}g", card.sold_gb);
        typed.trim_suffix(&size) == known.trim_suffix(&size)
    };
    match CARDS.iter().filter(matches).collect::<Vec<_>>()[..] {
        [card] => Ok(card),
        [] => {
            let likeness = |card: &CardModel| strsim::jaro_winkler(&typed, &essence(&card.name));
            let nearest = CARDS
                .iter()
                .filter(|card| likeness(card) > 0.8)
                .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            let guess = nearest.map_or(String::new(), |card| {
                format!("did you mean `{}`? ", card.name)
            });
            Err(SizeError::new(
                format!("`{name}` is not a known card"),
                format!(
                    "{guess}`autotune gpus` lists the cards; for any other, give its size and compute capability, such as `--gpu 20G@8.9`"
                ),
            ))
        }
        ref several => {
            let names: Vec<_> = several.iter().map(|card| card.name.as_str()).collect();
            Err(SizeError::new(
                format!("`{name}` is sold in several sizes"),
                format!("write `{}`", names.join("` or `")),
            ))
        }
    }
}

/// The most used card of the size that is nearest to `gigabytes`.
pub fn most_used_near(gigabytes: u32) -> &'static CardModel {
    let leaders = CARDS.iter().filter(|card| card.most_used);
    let nearest = leaders.min_by_key(|card| card.sold_gb.abs_diff(gigabytes));
    nearest.expect("the table has cards")
}

/// The card that is nearest to this one in compute capability, and then in size.
pub fn most_like(compute: (u32, u32), gigabytes: u32) -> &'static CardModel {
    let version = |(major, minor): (u32, u32)| 10 * major + minor;
    let distance = |card: &&CardModel| {
        let in_age = version(card.compute).abs_diff(version(compute));
        (in_age, card.sold_gb.abs_diff(gigabytes))
    };
    let nearest = CARDS.iter().min_by_key(distance);
    nearest.expect("the table has cards")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_card_is_found_by_its_name_and_its_title() {
        for card in CARDS.iter() {
            assert_eq!(find(&card.name).unwrap(), card);
            assert_eq!(find(&card.title).unwrap(), card);
        }
    }

    #[test]
    fn names_are_read_as_people_and_drivers_write_them() {
        for (typed, name) in [
            ("2080ti", "rtx-2080-ti"),
            ("NVIDIA GeForce RTX 2080 Ti", "rtx-2080-ti"),
            ("Tesla T4", "t4"),
            ("A100-SXM4-40GB", "a100-40gb"),
            ("a100_80g", "a100-80gb"),
            ("H100", "h100-80gb"),
            ("rtx-3090-24gb", "rtx-3090"),
            ("NVIDIA A10", "a10"),
            ("NVIDIA A40", "a40"),
            ("NVIDIA L40", "l40"),
            ("NVIDIA RTX A6000", "rtx-a6000"),
            ("4060ti 16GB", "rtx-4060-ti-16gb"),
            ("NVIDIA H100 NVL", "h100-nvl"),
            ("RTX PRO 6000", "rtx-pro-6000"),
            ("NVIDIA B200", "b200"),
        ] {
            assert_eq!(find(typed).unwrap().name, name, "{typed}");
        }
    }

    #[test]
    fn a_name_is_never_taken_for_another_card() {
        for typed in [
            "rtx-2080",
            "a16",
            "rtx-4060-ti",
            "rtx-3060-8gb",
            "rtx-4070-ti",
            "rtx",
            "",
        ] {
            assert!(find(typed).is_err(), "{typed}");
        }
        assert_eq!(
            find("a100").unwrap_err().hint,
            "write `a100-40gb` or `a100-80gb`"
        );
        assert!(
            find("rtx-2080-tii")
                .unwrap_err()
                .hint
                .contains("`rtx-2080-ti`")
        );
    }

    #[test]
    fn each_size_has_one_most_used_card() {
        for size in CARDS.chunk_by(|a, b| a.sold_gb == b.sold_gb) {
            let leaders = Vec::from_iter(size.iter().filter(|card| card.most_used));
            assert_eq!(leaders, [most_used_near(size[0].sold_gb)]);
        }
        assert_eq!(most_used_near(24).name, "rtx-3090");
        assert_eq!(most_used_near(2).name, "rtx-3070");
    }

    #[test]
    fn every_figure_has_a_source() {
        for row in csv::Reader::from_reader(TABLE.as_bytes()).into_records() {
            let row = row.unwrap();
            assert!(row.iter().all(|cell| !cell.is_empty()), "{row:?}");
        }
    }

    #[test]
    fn no_capacity_is_above_what_a_published_oom_message_gives() {
        for (name, gib) in [
            ("rtx-2080-ti", 10.57),
            ("rtx-4060", 7.60),
            ("rtx-3070", 7.66),
            ("l4", 21.95),
            ("a100-80gb", 79.10),
            ("h100-80gb", 79.10),
        ] {
            let ours = find(name).unwrap().capacity_mib as f64 / 1024.0;
            assert!((gib - 0.005..gib + 0.005).contains(&ours), "{name}: {ours}");
        }
    }
}
