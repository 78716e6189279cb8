//! `autotune clean`.

use super::{Error, Exit, output};
use crate::gpu::size::human;
use crate::script;

pub fn run() -> Result<Exit, Error> {
    let cleaned = script::clean().map_err(Error::failed)?;
    let (freed, folder) = (human(cleaned.freed_bytes), cleaned.folder.display());
    let mut text = format!("freed {freed} in {folder}");
    if cleaned.left_bytes > 0 {
        text += &format!("; running trials are using {}", human(cleaned.left_bytes));
    }
    output::print(&text)?;
    Ok(Exit::Done)
}
