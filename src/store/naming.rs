//! Names of result folders, and paths between folders.

use std::path::{Path, PathBuf};

use super::{history, logs};
use crate::space;

const LONGEST_PART: usize = 80;

/// What lies beside the spaces' folders.
const RESERVED: [&str; 3] = [history::FILE_NAME, logs::FOLDER, "report.html"];

/// A folder's name: the space file's, followed by what makes this run a side experiment.
pub fn folder_name(space_file: &Path, variant: &[String]) -> String {
    let stem = space_file.file_stem().unwrap_or_default().to_string_lossy();
    let mut name = single_component(&stem, |c| !c.is_control() && !"/\\".contains(c));
    if !variant.is_empty() {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-=,".contains(c);
        name.extend(["--", &single_component(&variant.join(","), is_plain)]);
    }
    name
}

/// Leaves harmless text alone. Other text is cleaned, and a hash keeps it apart from its like.
fn single_component(text: &str, is_allowed: impl Fn(char) -> bool) -> String {
    let cleaned: String = text
        .chars()
        .map(|c| if is_allowed(c) { c } else { '_' })
        .collect();
    let cleaned = cleaned.trim_start_matches('.');
    let cleaned = &cleaned[..cleaned.floor_char_boundary(LONGEST_PART)];
    if cleaned == text && !text.is_empty() && !RESERVED.contains(&text) {
        return text.into();
    }
    format!("{cleaned}_{}", short_hash(text))
}

pub fn short_hash(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..8].into()
}

/// The way from the folder `from` to `to`, through their real locations.
pub fn relative_path(from: &Path, to: &Path) -> PathBuf {
    space::relative_path(&to.canonicalize().unwrap_or_else(|_| to.into()), from)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::path::Component;

    use super::*;

    #[test]
    fn ordinary_names_stay_readable() {
        assert_eq!(
            folder_name(Path::new("a/mon modèle.toml"), &[]),
            "mon modèle"
        );
        let variant = ["cpu".into(), "shots=3".into()];
        assert_eq!(
            folder_name(Path::new("paws.toml"), &variant),
            "paws--cpu,shots=3"
        );
    }

    #[test]
    fn any_name_is_one_distinct_component() {
        let long = "é".repeat(300);
        let files = [
            "...toml",
            "..toml",
            ".toml",
            "report.html.toml",
            "a\nb.toml",
            &long,
        ];
        let values = ["x=../../up", "x=.._.._up", "x=/etc", "x=\0", &long];
        let mut names = HashSet::new();
        for file in files {
            let variants = values.iter().map(|value| vec![value.to_string()]);
            for variant in variants.chain([vec![]]) {
                let name = folder_name(Path::new(file), &variant);
                let components: Vec<_> = Path::new(&name).components().collect();
                std::assert_matches!(components[..], [Component::Normal(_)], "{name}");
                assert!(name.len() < 255 && !RESERVED.contains(&name.as_str()));
                assert!(names.insert(name));
            }
        }
    }
}
