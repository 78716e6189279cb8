//! Data that a script prepares before it trains, kept in autotune's cache for its later trials.
//!
//! A layer is all that a trial had written and removed when it met its first made-up value. It
//! serves that configuration. Once another has prepared the same, it serves all that lie between
//! the two. Neighbours would not do: a length filter drops nothing at either of two long lengths.

mod contents;
mod layer;
mod snapshot;
mod upkeep;

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::layer::Layer;
use self::layer::Terms;
pub use self::snapshot::{AT_THE_END, Snapshot};
pub use self::upkeep::clean;
use super::cache;
use super::inputs::{Stamper, Stamps};
use super::sandbox::Layout;
use crate::record::Input;
use crate::space::Config;

/// Starts the name of each command's folder. The number is the version of what is stored there.
const SHELF: &str = "1-";
/// Locked by the trial whose turn it is to prepare.
const TURN: &str = "turn";
/// There if the last trial to have its turn left nothing, so that none need wait for another.
const NOTHING: &str = "nothing";

/// Which prepared data a trial may use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    /// Tells the command from others that run in its folder.
    pub subject: String,
    pub config: Config,
    /// A fresh search uses only what it has prepared itself.
    pub since: Option<Timestamp>,
}

/// What one trial has prepared.
pub struct Offer {
    pub(super) snapshot: Snapshot,
    pub(super) inputs: Stamps,
    pub(super) config: Config,
}

/// The layers of one command whose inputs are unchanged.
pub struct Shelf {
    root: PathBuf,
    folder: PathBuf,
    layers: Vec<Layer>,
    pub limit: u64,
    _turn: Option<File>,
}

impl Shelf {
    /// While another trial may be preparing what this one could use, calls `wait` until it says no.
    pub(super) fn open(
        claim: &Claim,
        directory: &Path,
        limit: u64,
        wait: &mut dyn FnMut() -> bool,
    ) -> io::Result<Self> {
        let root = cache::part(cache::PREPARED)?;
        upkeep::trim_daily(&root, limit);
        let name = blake3::hash(format!("{directory:?} {}", claim.subject).as_bytes());
        let folder = root.join(format!("{SHELF}{}", &name.to_hex()[..16]));
        fs::create_dir_all(&folder)?;
        let mut shelf = Self {
            layers: current_layers(&folder, claim, directory),
            root,
            folder,
            limit,
            _turn: None,
        };
        if shelf.is_worth_waiting(&claim.config) {
            let mut options = File::options();
            let turn = (options.append(true).create(true)).open(shelf.folder.join(TURN))?;
            while matches!(turn.try_lock(), Err(TryLockError::WouldBlock)) && wait() {}
            shelf.layers = current_layers(&shelf.folder, claim, directory);
            shelf._turn = shelf.is_worth_waiting(&claim.config).then_some(turn);
        }
        Ok(shelf)
    }

    /// Two layers mean that the data depends on a knob, so each trial prepares its own.
    fn is_worth_waiting(&self, config: &Config) -> bool {
        let is_covered = self.layers.iter().any(|layer| layer.terms.covers(config));
        !is_covered && self.layers.len() < 2 && !self.folder.join(NOTHING).exists()
    }

    pub fn layer_for(&self, config: &Config) -> Option<&Layer> {
        let mut sound = self.layers.iter().filter(|layer| !layer.terms.has_failed);
        let found = sound.find(|layer| layer.terms.covers(config));
        found.inspect(|layer| layer.note_use())
    }

    /// Whether one configuration has prepared something, and no other has yet tried.
    pub fn wants_a_second_opinion(&self) -> bool {
        matches!(&self.layers[..], [only] if only.terms.configs.len() == 1)
    }

    /// Takes what a trial prepared by itself. It `had_to` if it went wrong with a layer first.
    pub fn add(&mut self, offer: Option<Offer>, had_to: bool) -> io::Result<()> {
        let Some(offer) = offer else {
            return fs::write(self.folder.join(NOTHING), "");
        };
        let _ = fs::remove_file(self.folder.join(NOTHING));
        let Offer {
            snapshot, config, ..
        } = &offer;
        let twin = (self.layers.iter().enumerate()).find_map(|(position, layer)| {
            let stored = layer.contents().ok()?;
            let shared = snapshot.contents.shared_with(&stored)?;
            Some((position, shared.added == stored.added, shared))
        });
        let Some((position, is_unchanged, shared)) = twin else {
            return self.create(snapshot, &snapshot.contents, offer.terms());
        };
        let mut layer = self.layers.remove(position);
        let terms = &mut layer.terms;
        let was_tried = had_to && terms.covers(config) && terms.places.contains(&snapshot.place);
        terms.has_failed = is_unchanged && (terms.has_failed || was_tried);
        if !terms.covers(config) {
            terms.configs.push(config.clone());
        }
        terms.left_out.extend(shared.left_out.clone());
        terms.places.insert(snapshot.place.clone());
        terms.inputs.extend(offer.inputs.clone());
        if is_unchanged {
            layer.save()?;
            self.layers.push(layer);
            return Ok(());
        }
        let terms = layer.terms.clone();
        layer.retire();
        if shared.added.is_empty() {
            return self.add(None, false);
        }
        self.create(snapshot, &shared, terms)
    }

    fn create(
        &mut self,
        snapshot: &Snapshot,
        contents: &contents::Contents,
        terms: Terms,
    ) -> io::Result<()> {
        let new = Layer::create(&self.folder, snapshot, contents, terms)?;
        // Only the new one stays locked, so that the others can make room for it.
        let folders = Vec::from_iter(self.layers.drain(..).map(Layer::into_folder));
        upkeep::trim(&self.root, self.limit);
        self.layers = folders.iter().flat_map(|it| Layer::open(it)).collect();
        self.layers.push(new);
        Ok(())
    }
}

impl Offer {
    fn terms(&self) -> Terms {
        Terms {
            made: Timestamp::now(),
            configs: vec![self.config.clone()],
            places: [self.snapshot.place.clone()].into(),
            inputs: self.inputs.clone().into_iter().collect(),
            has_failed: false,
            layout: Layout::default(),
            left_out: BTreeSet::new(),
            bytes: 0,
        }
    }
}

fn current_layers(shelf: &Path, claim: &Claim, directory: &Path) -> Vec<Layer> {
    let mut stamper = Stamper::new(directory, None);
    let (current, outdated): (Vec<_>, _) =
        upkeep::layers_on(shelf).into_iter().partition(|layer| {
            let is_same = |(input, digest): &(Input, String)| stamper.digest(input) == *digest;
            Some(layer.terms.made) >= claim.since && layer.terms.inputs.iter().all(is_same)
        });
    outdated.into_iter().for_each(Layer::retire);
    current
}
