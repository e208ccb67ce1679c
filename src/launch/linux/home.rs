//! The throwaway home: the user's toolchains and harmless settings, and nothing else of theirs.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::ensure;

use super::layout::{Cover, Layout, Place};
use crate::{
    config::accounts_home,
    launch::{INSIDE, Wishes, lookout::CREDENTIAL_FILES, redact, variables::TOOLCHAINS},
};

/// Below the home. Each holds programs and libraries only.
const INSTALLED: [&str; 22] = [
    ".asdf",
    ".bun/install/global",
    ".cache/node/corepack",
    ".gradle/wrapper",
    ".local/lib",
    ".local/pipx/venvs",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx/venvs",
    ".local/share/pnpm",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".m2/repository",
    ".nodenv",
    ".nvm",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".sdkman",
    ".tool-versions",
    ".volta",
    "go/pkg/mod",
];

/// What the programs in a `bin` folder expect beside it.
const BESIDE_BIN: [&str; 5] = ["include", "lib", "lib64", "libexec", "pyvenv.cfg"];

/// Of package managers: they name the registry, and often a token for it.
const USERS_SETTINGS: [&str; 3] = [".npmrc", ".config/pip/pip.conf", ".pip/pip.conf"];
const SYSTEM_SETTINGS: [&str; 4] = [
    "/etc/npmrc",
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
    "/usr/etc/npmrc",
];
const MOVING_SETTINGS: [&str; 3] = [
    "NPM_CONFIG_GLOBALCONFIG",
    "NPM_CONFIG_USERCONFIG",
    "PIP_CONFIG_FILE",
];
const INSTALLATIONS_SETTINGS: [&str; 2] = ["etc/npmrc", "pip.conf"];

pub fn furnish(layout: &mut Layout, wishes: &Wishes) -> anyhow::Result<()> {
    let account = accounts_home();
    ensure!(
        account.as_ref() != Some(&wishes.workspace),
        "your home can't be the workspace, which the command may read and change; go to the project's folder"
    );
    let home = env::home_dir().filter(|home| home.is_absolute() && home.parent().is_some());
    let mut empty = |home: &PathBuf| {
        layout.guard(home, Cover::Pinned);
        layout.show(home, Place::Empty)
    };
    let account = account.as_ref().and_then(&mut empty);
    let home = home.as_ref().and_then(empty);
    layout.home = match &home {
        Some(home) if !layout.is_writable(home) => home.clone(),
        _ => Path::new(INSIDE).join("home"),
    };
    layout.places.insert(layout.home.clone(), Place::Empty);
    if let Some(home) = &home {
        bring_from(home, layout);
    }
    bring_toolchains(layout, wishes);
    for path in SYSTEM_SETTINGS.map(Path::new) {
        redact_in_place(layout, path);
    }
    redact_moved_settings(layout, wishes);
    for (name, text) in &wishes.files {
        point_at_registry(name, text, layout);
        // Java takes its home from the account, whatever HOME says.
        let javas = account
            .as_ref()
            .filter(|it| **it != layout.home && !layout.is_writable(it));
        if let Some(home) = javas.filter(|_| name.starts_with(".m2/")) {
            layout.files.push((home.join(name), text.clone().into()));
        }
    }
    // CI jobs write the registry's token into the project's own file.
    let projects = wishes.workspace.join(".npmrc");
    let has_token = |text: String| {
        text.lines()
            .any(|line| line.contains("_auth") && !line.contains("${"))
    };
    if read(&projects, layout).is_some_and(has_token)
        && !wishes.git.has_committed(&wishes.workspace, &projects)
    {
        redact_in_place(layout, &projects);
    }
    let settings = wishes.git.settings_for_home();
    let file = layout.home.join(".gitconfig");
    layout.files.push((file, settings.into()));
    Ok(())
}

fn bring_from(home: &Path, layout: &mut Layout) {
    for name in INSTALLED {
        show_toolchain(&home.join(name), layout);
    }
    for name in USERS_SETTINGS {
        if let Some(text) = read(&home.join(name), layout) {
            let copy = (layout.home.join(name), redact::lines(&text).into());
            layout.files.push(copy);
        }
    }
    // Some CI jobs make the workspace their home.
    if layout.is_writable(home) {
        for name in CREDENTIAL_FILES.into_iter().chain([".gitconfig"]) {
            layout.guard(&home.join(name), Cover::Hidden);
        }
        for name in USERS_SETTINGS {
            redact_in_place(layout, &home.join(name));
        }
    }
    if env::var_os("CARGO_HOME").is_none() {
        bring_cargo(&home.join(".cargo"), layout);
    }
}

fn bring_toolchains(layout: &mut Layout, wishes: &Wishes) {
    for name in TOOLCHAINS {
        match env::var_os(name).map(PathBuf::from) {
            Some(path) if name == "CARGO_HOME" => bring_cargo(&path, layout),
            Some(path) => bring(&path, layout),
            None => {}
        }
    }
    let search_path = env::var_os("PATH").unwrap_or_default();
    for folder in env::split_paths(&search_path).filter(|folder| folder.is_absolute()) {
        let is_manager = |root: &&Path| INSTALLED.iter().any(|name| root.ends_with(name));
        if let Some(root) = folder.ancestors().find(is_manager) {
            bring(root, layout);
        }
        let real = folder.canonicalize().unwrap_or_default();
        // The system's own folders have thousands of links, and seldom one that leads out of them.
        if real.starts_with("/usr/bin")
            || real.starts_with("/usr/sbin")
            || layout.is_misleading(&folder)
        {
            continue;
        }
        bring_folder_of_programs(&folder, layout);
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let is_link = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_symlink());
        (entries.filter(is_link)).for_each(|link| bring_program(&link.path(), layout));
    }
    if let Some(program) = &wishes.program {
        bring_program(program, layout);
    }
}

/// Without its credentials, and with room for its locks and downloads.
fn bring_cargo(root: &Path, layout: &mut Layout) {
    let Ok(real) = root.canonicalize() else {
        return;
    };
    if layout.is_writable(&real) || layout.is_misleading(root) || layout.home.starts_with(&real) {
        for name in ["credentials", "credentials.toml"] {
            layout.guard(&real.join(name), Cover::Hidden);
        }
        return;
    }
    layout.show(root, Place::Empty);
    for name in ["bin", "git", "registry"] {
        show_toolchain(&real.join(name), layout);
    }
    let read = |name| read(&real.join(name), layout);
    if let Some(text) = read("config").or_else(|| read("config.toml")) {
        let copy = (real.join("config.toml"), redact::toml(&text).into());
        layout.files.push(copy);
    }
}

/// Cargo's file goes where its home is, on top of the user's own settings.
fn point_at_registry(name: &str, text: &str, layout: &mut Layout) {
    let Some(file) = name.strip_prefix(".cargo/") else {
        return layout.files.push((layout.home.join(name), text.into()));
    };
    let moved = env::var_os("CARGO_HOME").and_then(|root| Path::new(&root).canonicalize().ok());
    let moved = moved.filter(|root| matches!(layout.places.get(root), Some(Place::Empty)));
    let path = moved.map_or_else(|| layout.home.join(name), |root| root.join(file));
    let copy = layout.files.iter().rfind(|(copied, _)| *copied == path);
    let copy = copy.and_then(|(_, copy)| toml::from_slice(copy).ok());
    let mut settings: toml::Table = copy.unwrap_or_default();
    for (key, mut granted) in text.parse::<toml::Table>().unwrap_or_default() {
        match (
            settings.get_mut(&key).and_then(toml::Value::as_table_mut),
            granted.as_table_mut(),
        ) {
            (Some(own), Some(granted)) => own.extend(std::mem::take(granted)),
            _ => drop(settings.insert(key, granted)),
        }
    }
    layout.files.push((path, settings.to_string().into()));
}

fn bring_program(path: &Path, layout: &mut Layout) {
    let runs = |about: fs::Metadata| about.is_file() && about.mode() & 0o111 != 0;
    let is_program = path.metadata().is_ok_and(runs) && !layout.is_misleading(path);
    let (Ok(real), true) = (path.canonicalize(), is_program) else {
        return;
    };
    let packages = (real.ancestors()).filter(|folder| folder.ends_with("node_modules"));
    match (packages.last(), real.parent()) {
        (Some(packages), _) => bring(packages, layout),
        (_, Some(folder)) if folder.ends_with("bin") => bring_folder_of_programs(folder, layout),
        _ => {}
    }
    bring(path, layout);
}

fn bring_folder_of_programs(folder: &Path, layout: &mut Layout) {
    bring(folder, layout);
    if let Some(prefix) = folder.parent().filter(|_| folder.ends_with("bin")) {
        (BESIDE_BIN.iter()).for_each(|name| bring(&prefix.join(name), layout));
        (INSTALLATIONS_SETTINGS.iter())
            .for_each(|name| redact_in_place(layout, &prefix.join(name)));
    }
}

/// Never a folder that holds a whole home, the workspace or the like.
fn bring(path: &Path, layout: &mut Layout) {
    let real = path.canonicalize().unwrap_or_default();
    let is_kept_apart = |place: &Place| matches!(place, Place::Empty | Place::Writable);
    let holds_more = (layout.places.range(real.clone()..))
        .take_while(|(other, _)| other.starts_with(&real))
        .any(|(_, place)| is_kept_apart(place));
    if !holds_more && path.is_absolute() {
        show_toolchain(path, layout);
    }
}

/// Without the credentials that people keep at the top of such a folder.
fn show_toolchain(path: &Path, layout: &mut Layout) {
    let shown = layout.show(path, Place::Throwaway);
    let Some(folder) = shown.filter(|real| !layout.is_writable(real)) else {
        return;
    };
    // Under a strict umask every file is closed, and that says nothing about it.
    let is_open = folder.metadata().is_ok_and(|it| it.mode() & 0o004 != 0);
    for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name(), entry.path());
        let is_closed = |about: fs::Metadata| about.is_file() && about.mode() & 0o115 == 0;
        let may_be_private = is_open || name.as_encoded_bytes().starts_with(b".");
        if name == ".npmrc" || name == "npmrc" {
            redact_in_place(layout, &path);
        } else if name == ".env" && path.is_file() && !path.is_symlink()
            || CREDENTIAL_FILES.iter().any(|it| name == *it) && !path.is_symlink()
            || may_be_private && entry.metadata().is_ok_and(is_closed)
        {
            layout.cover(path, Cover::Hidden);
        }
    }
}

/// CI jobs keep these in the workspace, where they are cached. Git would take a committed one for changed.
fn redact_moved_settings(layout: &mut Layout, wishes: &Wishes) {
    let mut redact = |path: PathBuf, clean: fn(&str) -> String| {
        let path = wishes.start.join(path);
        if let Some(text) = read(&path, layout).filter(|text| redact::may_hold_a_secret(text))
            && !wishes.git.has_committed(&wishes.workspace, &path)
        {
            layout.guard(&path, Cover::Replaced(clean(&text)));
        }
    };
    for (name, path) in env::vars_os() {
        if MOVING_SETTINGS
            .iter()
            .any(|it| name.eq_ignore_ascii_case(it))
        {
            redact(path.into(), redact::lines);
        }
    }
    let usual = env::home_dir().map(|home| home.join(".cargo"));
    for root in env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .into_iter()
        .chain(usual)
    {
        redact(root.join("config"), redact::toml);
        redact(root.join("config.toml"), redact::toml);
    }
}

fn redact_in_place(layout: &mut Layout, path: &Path) {
    if let Some(text) = read(path, layout) {
        layout.guard(path, Cover::Replaced(redact::lines(&text)));
    }
}

fn read(path: &Path, layout: &Layout) -> Option<String> {
    let is_sound = path.is_file() && !layout.is_misleading(path);
    is_sound.then(|| fs::read_to_string(path).ok())?
}
