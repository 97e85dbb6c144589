//! Makes each ISLE rule note that it has fired, for `scripts/unfired-rules`.
//!
//! This happens only where `SCLIF_RULE_LOG` names a folder at build time. The build lists every
//! rule there in `NAME.rules`, and each process appends the rules that it fires to `fired`.

use crate::Result;
use std::path::PathBuf;
use std::{env, fs};

const VARIABLE: &str = "SCLIF_RULE_LOG";

/// Takes the place of the `log` crate, which ISLE calls from each rule if it is asked to.
const LOGGER: &str = r#"
mod log {
    macro_rules! debug {
        ($format:literal, $term:literal, $rule:literal) => {{
            static FIRED: std::sync::Once = std::sync::Once::new();
            FIRED.call_once(|| log::append(concat!($rule, "\n")));
        }};
    }
    pub(super) use debug;

    pub(super) fn append(line: &str) {
        let path = concat!(env!("SCLIF_RULE_LOG"), "/fired");
        let file = std::fs::OpenOptions::new().create(true).append(true).open(path);
        file.and_then(|mut file| std::io::Write::write_all(&mut file, line.as_bytes())).unwrap();
    }
}
"#;

/// The folder of the log.
pub struct RuleLog(PathBuf);

impl RuleLog {
    pub fn requested() -> Option<Self> {
        println!("cargo::rerun-if-env-changed={VARIABLE}");
        env::var_os(VARIABLE).map(|folder| Self(folder.into()))
    }

    /// Lists the rules of `code`, which ISLE wrote with logging on, and gives it its logger.
    pub fn attach(&self, name: &str, code: &mut String) -> Result<()> {
        let rules = code.lines().filter_map(|line| line.trim().strip_prefix("// Rule at "));
        let list: String = rules.map(|rule| format!("{}\n", rule.trim_end_matches('.'))).collect();
        fs::create_dir_all(&self.0)?;
        fs::write(self.0.join(format!("{name}.rules")), list)?;
        code.push_str(LOGGER);
        Ok(())
    }
}
