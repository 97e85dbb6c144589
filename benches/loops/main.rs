//! Measures the crate against clang and stock Cranelift, and prints the tables of
//! `docs/measurements.md`.
//!
//! ```text
//! cargo bench --bench loops -- [run] [large] [everyday] [hard] [context] [nests] [model]
//!     [sve] [compile]
//! ```
//!
//! With no part named it measures them all. It needs what `scripts/install-tools` installs.

mod chart;
mod compile_time;
mod model;
#[path = "../../tests/common/random.rs"]
pub mod random;
mod run_time;
mod sve;
mod table;
mod tools;

use std::error::Error;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Part = fn(&tools::Workspace) -> Result<()>;

const PARTS: [(&str, Part); 9] = [
    ("run", run_time::kernels),
    ("large", run_time::large_kernels),
    ("everyday", |workspace| run_time::cases(workspace, "everyday")),
    ("hard", |workspace| run_time::cases(workspace, "no_slower")),
    ("context", |workspace| run_time::cases(workspace, "in_context")),
    ("nests", |workspace| run_time::cases(workspace, "nests")),
    ("model", model::check),
    ("sve", sve::measure),
    ("compile", compile_time::measure),
];

fn main() -> Result<()> {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    if let Some(unknown) = chosen.iter().find(|name| PARTS.iter().all(|part| part.0 != *name)) {
        return Err(format!("`{unknown}` is not one of {:?}", PARTS.map(|part| part.0)).into());
    }
    let workspace = tools::Workspace::new()?;
    for (name, measure) in PARTS {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            measure(&workspace)?;
        }
    }
    Ok(())
}
