//! Turns stored recommendations into what people and other programs read.

mod accumulation;
mod base;
mod destination;
mod documents;
mod error;
mod markdown;
mod notes;
mod results;
mod shell;
mod summary;
mod text;
mod upstream;
mod yaml;

pub use base::{Base, KeyChoice};
pub use destination::{is_same_file, save};
pub use error::Error;
pub use markdown::markdown;
pub use results::{Answer, Results};
pub use shell::steps_to_run;
pub use summary::Summary;
pub use text::{counted, printable};

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A table for a README
    #[value(alias = "md")]
    Markdown,
    /// A space with every knob fixed, which `check` runs
    Toml,
    /// The entries that a search prints, with notes
    Json,
    /// The knobs as keys
    #[value(alias = "yml")]
    Yaml,
    /// A row for each size
    Csv,
    /// The knobs as flags, or a command space's command line
    Args,
    /// What the workload's own codebase accepts, or a script that runs a command space
    Upstream,
}

impl Format {
    /// Whether it has a row for a size at which nothing fits.
    pub fn is_tabular(self) -> bool {
        matches!(self, Self::Markdown | Self::Json | Self::Csv)
    }

    /// `saved_in` is the folder that the text goes to, where that is known.
    pub fn render(self, results: &Results, saved_in: Option<&Path>) -> Result<String, Error> {
        match self {
            Self::Markdown => Ok(markdown(std::slice::from_ref(results))),
            Self::Toml => documents::toml(results, saved_in),
            Self::Json => Ok(documents::json(results)),
            Self::Yaml => Ok(documents::yaml(results)),
            Self::Csv => Ok(documents::csv(results)),
            Self::Args => shell::args(results),
            Self::Upstream => upstream::render(results),
        }
    }
}
