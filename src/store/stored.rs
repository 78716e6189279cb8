//! The file of each size: `11G.toml`, or `11G.no-fit.json`. Reading them needs no journal.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::append_log::Version;
use super::files::{self, FileError};
use super::{migrate, ownership, tables};
use crate::gpu::size::{CardSize, parse_bytes};
use crate::record::Recommendation;
use crate::space::{Config, KnobKind, Schema, Space, Value};

/// Not TOML, so that every `*.toml` of ours in the folder is a space that fits.
const NO_FIT: &str = ".no-fit.json";
pub(super) const HEADER: &str =
    "# Written by autotune. It is a space with every knob fixed: `autotune check` runs it again.\n";

/// What either kind of file holds. One in which nothing fits has no workload and no knobs.
#[derive(Default, Serialize, Deserialize)]
struct File {
    format: Version,
    #[serde(skip_serializing)]
    workload: Option<String>,
    #[serde(default, skip_serializing)]
    space: Config,
    result: Recommendation,
}

/// Where the recommendation for a size is kept, as a space that `Space::load` reads.
pub fn recommendation_file(folder: &Path, gpu_mem: &str) -> PathBuf {
    folder.join(format!("{gpu_mem}.toml"))
}

/// The folders under `out` that hold recommendations, by name; or `out` itself, if it is one.
pub fn space_folders(out: &Path) -> Result<Vec<PathBuf>, FileError> {
    let holds_results = |folder: &PathBuf| {
        let is_a_size = |name: &String| name.strip_suffix(".toml").is_some_and(is_size_label);
        // A project may have a `best.csv` of its own, and ours may be damaged.
        folder.join(tables::BEST).is_file()
            && (ownership::is_free_for_results(folder)
                || ownership::names_in(folder).iter().any(is_a_size))
    };
    if holds_results(&out.into()) {
        return Ok(vec![out.into()]);
    }
    Ok(files::list(out)?
        .into_iter()
        .filter(holds_results)
        .collect())
}

/// The recommendations in a space's folder, from the smallest size up. Those for which nothing
/// fits are included.
pub fn recommendations(
    folder: &Path,
    schemas: &[Schema],
) -> Result<Vec<Recommendation>, FileError> {
    let sizes = read_all(folder, schemas)?.into_values();
    let mut found = sizes.collect::<Result<Vec<_>, _>>()?;
    sort(&mut found);
    Ok(found)
}

/// Each size's recommendation by its label, or why its file cannot be read.
type Sizes = BTreeMap<String, Result<Recommendation, FileError>>;

pub(super) fn read_all(folder: &Path, schemas: &[Schema]) -> Result<Sizes, FileError> {
    let older = migrate::no_fits(folder).into_iter();
    let mut sizes = Sizes::from_iter(older.map(|row| (row.gpu_mem.clone(), Ok(row))));
    // A crash can leave a size both files. Its space is listed later, and wins.
    for path in files::list(folder)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = name.strip_suffix(".toml").or(name.strip_suffix(NO_FIT));
        // Other files in the folder are the user's.
        if let Some(label) = stem.filter(|stem| is_size_label(stem)) {
            sizes.insert(label.into(), read(&path, label, schemas));
        }
    }
    Ok(sizes)
}

pub(super) fn sort(recommendations: &mut [Recommendation]) {
    recommendations.sort_by_key(|each| (each.capacity_bytes, each.gpu_mem.clone()));
}

/// Whether `text` is a size in its standard spelling.
pub fn is_size_label(text: &str) -> bool {
    text.parse().is_ok_and(|size: CardSize| size.label == text)
}

fn read(path: &Path, label: &str, schemas: &[Schema]) -> Result<Recommendation, FileError> {
    let text = files::read_text(path)?.unwrap_or_default();
    let fits = path.extension() == Some("toml".as_ref());
    let mut file: File = match fits {
        true => toml::from_str(&text).map_err(|e| FileError::unreadable(path, e.message()))?,
        false => serde_json::from_str(&text).map_err(|e| FileError::unreadable(path, e))?,
    };
    if file.result.gpu_mem != label {
        let reason = format!("it holds the result for {:?}", file.result.gpu_mem);
        return Err(FileError::unreadable(path, reason));
    }
    let is_its_schema = |schema: &&Schema| Some(schema.name) == file.workload.as_deref();
    let knobs = schemas.iter().filter(is_its_schema).flat_map(|s| &s.knobs);
    for knob in knobs.filter(|knob| knob.kind == KnobKind::Size) {
        if let Some(value @ Value::Text(_)) = file.space.0.get_mut(knob.name) {
            let bytes = parse_bytes(&value.to_string());
            *value = Value::Int(bytes.map_err(|e| FileError::unreadable(path, e))? as i64);
        }
    }
    file.result.config = fits.then_some(file.space);
    Ok(file.result)
}

/// Writes a size's file, and removes the one that said otherwise.
pub(super) fn write(
    folder: &Path,
    space: &Space,
    size: &CardSize,
    found: &Recommendation,
) -> Result<(), FileError> {
    let path = recommendation_file(folder, &size.label);
    let Some(config) = &found.config else {
        write_no_fit(folder, found)?;
        return files::remove(&path);
    };
    let result = toml::Table::try_from(found).map_err(std::io::Error::other);
    let result = result.map_err(FileError::on("write", &path))?;
    let host_limit = found.settings.and_then(|each| each.host_limit_bytes);
    let file = space.render_fixed(config, size, host_limit, folder, &result);
    files::write_atomically(&path, format!("{HEADER}{file}").as_bytes())?;
    files::remove(&no_fit_file(folder, &size.label))
}

pub(super) fn remove(folder: &Path, found: &Recommendation) -> Result<(), FileError> {
    files::remove(&recommendation_file(folder, &found.gpu_mem))?;
    files::remove(&no_fit_file(folder, &found.gpu_mem))
}

fn no_fit_file(folder: &Path, gpu_mem: &str) -> PathBuf {
    folder.join(format!("{gpu_mem}{NO_FIT}"))
}

fn write_no_fit(folder: &Path, found: &Recommendation) -> Result<(), FileError> {
    let file = File {
        result: found.clone(),
        ..File::default()
    };
    files::write_json(&no_fit_file(folder, &found.gpu_mem), &file)
}

/// Keeps a size that was not searched this time. It turns stale if its space was `edited`.
pub(super) fn keep(
    folder: &Path,
    mut kept: Recommendation,
    edited: bool,
) -> Result<Recommendation, FileError> {
    kept.stale |= edited;
    let path = recommendation_file(folder, &kept.gpu_mem);
    if kept.config.is_none() {
        // This also gives an older folder's row its file.
        write_no_fit(folder, &kept)?;
    } else if edited && let Some(text) = files::read_text(&path)? {
        // Only the file still knows the earlier space, so it is edited and not rendered anew.
        let mut file: toml::Table = text.parse().map_err(|e| FileError::unreadable(&path, e))?;
        if let Some(toml::Value::Table(result)) = file.get_mut("result") {
            result.insert("stale".into(), true.into());
        }
        files::write_atomically(&path, format!("{HEADER}{file}").as_bytes())?;
    }
    Ok(kept)
}
