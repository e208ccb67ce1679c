//! The address that is built into a package manager, for a machine whose configuration names none.

use std::{
    ffi::OsStr,
    process::{Command, Stdio},
};

use crate::effect::base_url;

/// Runs the package manager, which is too slow to do for every command.
pub fn default_url(preset: &str, search_path: &OsStr) -> Option<String> {
    let (program, arguments, after): (_, &[_], _) = match preset {
        "npm" => ("npm", &["config", "get", "registry"], ""),
        "pip" => (
            "python3",
            &["-I", "-m", "pip", "install", "--help"],
            "--index-url",
        ),
        _ => return None,
    };
    let mut command = Command::new(program);
    // Away from the workspace, whose files an agent can write.
    command
        .args(arguments)
        .current_dir("/")
        .env("PATH", search_path)
        .env("COLUMNS", "1000");
    let output = command.stdin(Stdio::null()).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut words = text
        .split_once(after)?
        .1
        .split(|it: char| it.is_whitespace() || it == ')');
    let url = words.find(|word| word.starts_with("http"))?;
    base_url(url).is_ok().then(|| url.to_owned())
}
