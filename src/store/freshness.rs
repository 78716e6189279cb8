//! Tells whether a stored answer still holds, without running anything.

use std::path::Path;

use super::owner::Owner;
use super::{inputs, migrate};
use crate::record::{Input, Recommendation};
use crate::script::Stamper;
use crate::space::{Schema, Space, Subject};

/// Whether a search would now find `input` changed for a reason that outlasts this shell. A
/// checkpoint that has appeared since, or an environment that is not active, is no such reason.
pub fn is_outdated(stamper: &mut Stamper, input: &Input, digest: &str) -> bool {
    match input {
        Input::Presence(_) | Input::Listing(_) | Input::Program(_) => false,
        Input::Environment | Input::Unwatched => false,
        Input::Status(_) => {
            let now = stamper.digest(input);
            let has_both = !Stamper::is_absent(&now) && !Stamper::is_absent(digest);
            has_both && Stamper::portable(&now) != Stamper::portable(digest)
        }
        Input::Variable(_) => {
            let now = stamper.digest(input);
            !Stamper::is_absent(&now) && now != digest
        }
        _ => stamper.digest(input) != digest,
    }
}

/// Whether something that the trials of `found` read has changed. `folder` holds its file, and
/// `space` is its own or the one that was searched.
pub fn has_changed_inputs(folder: &Path, space: &Space, found: &Recommendation) -> bool {
    let Subject::Command(command) = &space.subject else {
        return false;
    };
    let mut stamper = Stamper::new(&command.directory, folder.parent());
    // A clone may lack files that are not committed, such as data.
    let differs = |(path, digest): (&String, &String)| {
        let now = stamper.digest(&Input::File(path.into()));
        !Stamper::is_absent(&now) && Stamper::portable(&now) != digest
    };
    found.inputs.iter().any(differs)
        || (inputs::grounds(folder, found).iter())
            .any(|(input, digest)| is_outdated(&mut stamper, input, digest))
}

/// The space whose results `folder` holds as it is now, and whether it was edited after the search.
pub fn searched_space(folder: &Path, schemas: &[Schema]) -> Option<(Space, bool)> {
    let owner = Owner::read(folder).ok()??;
    let space = Space::load(&folder.join(&owner.space), schemas, &owner.set).ok()?;
    let now = Owner::of(folder, &space);
    let is_edited = !migrate::lacks_overrides(&owner, folder) && owner.was_edited(&now);
    Some((space, is_edited))
}
