//! What the enclosing process is to do, and how the strongest plan that works here is found.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::allowed::Allowed;
use super::changes::Layout;
use super::places::{KERNEL_FOLDERS, Places};
use super::{enter, guard, rules};
use crate::script::scratch::{self, Scratch};

/// How the kernel protects the user's files, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Isolation {
    /// Every write goes to an overlay.
    Namespace,
    /// The probe redirects Python's writes, and any other write fails.
    Landlock,
    /// There is only the probe.
    None,
}

/// The sandbox of a running nursery, whose forks must be able to enter their trials'.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enclosure {
    pub(super) process: i32,
    pub(super) isolation: Isolation,
    pub(super) writes: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub made: SystemTime,
    pub isolation: Isolation,
    pub has_own_processes: bool,
    pub has_own_network: bool,
    pub is_guarded: bool,
    pub allowed: Allowed,
    pub places: Places,
    pub scratch: PathBuf,
    /// The folder that takes the trial's writes.
    pub writes: PathBuf,
    /// A process whose forks will join these namespaces.
    pub joined_from: Option<i32>,
    /// Programs that the stand-in replaces in the view, so that a full path reaches it too.
    pub replaced: Vec<PathBuf>,
    pub stand_in: PathBuf,
    /// Prepared data, which the trial finds in place.
    pub layout: Option<Layout>,
    /// Rendered configs, each after the path at which the trial finds it.
    pub configs: Vec<(PathBuf, PathBuf)>,
    /// The loader's variables, which are meant for the command and not for this executable.
    pub late_variables: Vec<(OsString, OsString)>,
}

impl Plan {
    pub const FILE: &str = "sandbox.json";

    pub fn write(&self) -> io::Result<()> {
        fs::write(self.scratch.join(Self::FILE), serde_json::to_vec(self)?)
    }

    /// Where the probe redirects writes. It stands for `/`.
    pub fn shadow(&self) -> PathBuf {
        self.writes.join("shadow")
    }

    /// Whether a write at `path` is meant to land there.
    pub fn is_writable(&self, path: &Path) -> bool {
        let mut places = self.places.real.iter().chain([&self.writes]);
        places.any(|place| path.starts_with(place))
    }

    pub fn open_to_landlock(&self) -> Vec<PathBuf> {
        let own = self.places.real.iter().chain([&self.writes]).cloned();
        own.chain(KERNEL_FOLDERS.map(PathBuf::from)).collect()
    }

    /// The host's sockets, and folders of them, that the trial may connect to.
    pub fn open_sockets(&self) -> impl Iterator<Item = PathBuf> {
        let asked = self.allowed.words().filter(|word| word.starts_with('/'));
        let all = guard::SERVICES.into_iter().chain(asked);
        all.filter_map(|path| Path::new(path).canonicalize().ok())
    }

    /// Weakens the plan until it works, and gives the folder for its writes. Each step is tried,
    /// since too many things can forbid one: the kernel, its security modules, a container, or a
    /// file system.
    pub fn choose(&mut self) -> io::Result<Scratch> {
        let homes = scratch::homes();
        let may_restrict = self.isolation != Isolation::None && rules::are_supported();
        let has_other_way = may_restrict && self.is_guarded;
        if self.isolation == Isolation::Namespace && (self.places.can_be_copied() || !has_other_way)
        {
            // An overlay in RAM is worse than Landlock on a disk.
            let shuns_ram = has_other_way && !homes.iter().all(|it| scratch::is_in_ram(it));
            for home in &homes {
                if !(shuns_ram && scratch::is_in_ram(home)) && self.mounts_in(home)? {
                    return self.writing_in(Scratch::new(home)?);
                }
            }
        }
        (self.has_own_processes, self.has_own_network) = (false, false);
        self.isolation = match may_restrict {
            true => Isolation::Landlock,
            false => Isolation::None,
        };
        let writes = homes.iter().find_map(|home| Scratch::new(home).ok());
        self.writing_in(writes.map_or_else(|| Scratch::new(&self.scratch), Ok)?)
    }

    /// An overlay cannot be emptied, so each trial mounts its own. Landlock cannot be left.
    pub fn follow(&mut self, nursery: &Enclosure) -> io::Result<Scratch> {
        (self.isolation, self.joined_from) = (nursery.isolation, Some(nursery.process));
        let writes = match (nursery.isolation, nursery.writes.parent()) {
            (Isolation::Namespace, Some(home)) if self.mounts_in(home)? => Scratch::new(home)?,
            (Isolation::Namespace, _) => return Err(io::Error::other("it cannot mount")),
            _ => {
                (self.has_own_processes, self.has_own_network) = (false, false);
                Scratch::lent(&nursery.writes, &[])
            }
        };
        self.writing_in(writes)
    }

    /// Whether namespaces work with the writes in `home`. It gives up those that do not.
    fn mounts_in(&mut self, home: &Path) -> io::Result<bool> {
        let (processes, network) = (self.has_own_processes, self.has_own_network);
        // A container that hides parts of `/proc` allows no new one.
        let mut choices = vec![(processes, network), (false, network), (false, false)];
        choices.dedup();
        for (has_own_processes, has_own_network) in choices {
            let Ok(writes) = Scratch::new(home) else {
                break;
            };
            let attempt = Self {
                has_own_processes,
                has_own_network,
                writes: writes.path().into(),
                ..self.clone()
            };
            attempt.write()?;
            let mut command = enter::command(&self.scratch);
            if command.stdin(Stdio::null()).output()?.status.success() {
                *self = attempt;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn writing_in(&mut self, writes: Scratch) -> io::Result<Scratch> {
        self.writes = writes.path().into();
        fs::create_dir(self.shadow())?;
        Ok(writes)
    }
}
