//! The address that is built into a package manager, for a machine whose configuration names none.

use std::{
    env,
    path::Path,
    process::{Command, Stdio},
};

use crate::{config::Exposed, effect::base_url};

/// What the shims of version managers need to find the real program.
const SHIMS: [&str; 6] = [
    "ASDF_DATA_DIR",
    "HOME",
    "LD_LIBRARY_PATH",
    "NVM_DIR",
    "PYENV_ROOT",
    "VOLTA_HOME",
];

/// Runs the package manager, which is too slow to do for every command.
pub fn default_url(preset: &str, exposed: &Exposed) -> Option<String> {
    let (program, arguments, after): (_, &[_], _) = match preset {
        "npm" => ("npm", &["config", "get", "registry"], ""),
        "pip" => (
            "python3",
            &["-I", "-m", "pip", "install", "--help"],
            "--index-url",
        ),
        _ => return None,
    };
    let is_sound = |folder: &Path| folder.is_absolute() && !exposed.touches(folder);
    let shims = SHIMS
        .into_iter()
        .filter_map(|name| Some((name, env::var_os(name)?)));
    let mut command = Command::new(exposed.program(program)?);
    // With no secret to expand, and none of the user's files, which may lead into a workspace.
    command
        .args(arguments)
        .current_dir("/")
        .env_clear()
        .envs(shims.filter(|(_, value)| env::split_paths(value).all(|it| is_sound(&it))))
        .envs(["NPM_CONFIG_USERCONFIG", "PIP_CONFIG_FILE"].map(|name| (name, "/dev/null")))
        .env("PATH", exposed.search_path())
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
