//! Finding input files and replacing output files.

use crate::Result;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// `path` itself, or the `.clif` files below it in order. Links to folders are not followed.
pub fn find_tests(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    search(path, &mut files).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if files.is_empty() {
        return Err(format!("{} has no `.clif` file", path.display()));
    }
    files.sort();
    Ok(files)
}

fn search(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            search(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "clif") {
            files.push(path);
        }
    }
    Ok(())
}

/// Whether two paths lead to one regular file.
pub fn are_same(a: &Path, b: &Path) -> bool {
    a.is_file() && a.canonicalize().ok() == b.canonicalize().ok()
}

/// Makes `bytes` the contents of `path`. If that fails, as on a full disk, a file stays as it was.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let written = match fs::metadata(path) {
        Ok(old) if old.is_file() => swap_in(path, old.permissions(), bytes),
        // A device, a pipe or a new file has nothing to lose.
        _ => fs::write(path, bytes),
    };
    written.map_err(|error| format!("cannot write {}: {error}", path.display()))
}

fn swap_in(path: &Path, permissions: fs::Permissions, bytes: &[u8]) -> io::Result<()> {
    // Renaming would also replace a file that may not be written, or a link in place of its file.
    fs::OpenOptions::new().write(true).open(path)?;
    let path = path.canonicalize()?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(permissions)?;
    file.persist(path)?;
    Ok(())
}
