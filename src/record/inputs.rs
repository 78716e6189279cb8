//! What a command's trial depended on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use derive_more::Display;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A path inside the command's folder is relative to it.
#[derive(Clone, Debug, Display, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// Code or settings, by their contents unless they are large.
    #[display("{}", _0.display())]
    File(PathBuf),
    /// One of a dataset's many files, or a file of an installed package, by size and date.
    #[display("{}", _0.display())]
    Bulk(PathBuf),
    /// What the space lists in `inputs`, with everything under it.
    #[display("{}", _0.display())]
    Tree(PathBuf),
    /// The names and versions of the packages in a `site-packages`.
    #[display("{}", _0.display())]
    Packages(PathBuf),
    /// The names in a folder.
    #[display("{}", _0.display())]
    Listing(PathBuf),
    /// Whether there is such a file.
    #[display("{}", _0.display())]
    Presence(PathBuf),
    /// A file's size and date, or where a link leads.
    #[display("{}", _0.display())]
    Status(PathBuf),
    /// The size and date of every file of one type in a folder, written as `data/*.jpg`.
    #[display("{}", _0.display())]
    Crowd(PathBuf),
    /// Where a search of `PATH` leads.
    Program(String),
    Variable(String),
    /// Every variable, for a script that went through them all.
    #[display("the environment")]
    Environment,
    /// Stands for what a trial read when watching had failed. It is never the same again.
    #[display("what could not be watched")]
    Unwatched,
}

impl Input {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path)
            | Self::Bulk(path)
            | Self::Tree(path)
            | Self::Packages(path)
            | Self::Listing(path)
            | Self::Presence(path)
            | Self::Status(path)
            | Self::Crowd(path) => Some(path),
            Self::Program(_) | Self::Variable(_) | Self::Environment | Self::Unwatched => None,
        }
    }
}

/// What one trial was seen to read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reads {
    /// By the clock of the trial's host.
    pub began: Timestamp,
    /// `None` if its space asks that nothing be injected.
    pub inputs: Option<BTreeSet<Input>>,
    /// The outermost paths that it wrote. Few of them are real, such as its downloads.
    pub written: BTreeSet<PathBuf>,
}
