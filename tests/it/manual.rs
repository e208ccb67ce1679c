//! The manual agrees with the product.

use std::{fs, path::Path};

use effectgate::effect::Code;

use crate::support::*;

fn read(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap()
}

#[test]
fn whole_examples_are_valid() {
    let site =
        Site::new("[services.billing]\nkind = 'http'\nurl = 'https://billing.example.com'\n");
    let mut checked = 0;
    for page in ["README.md", "docs/grants.md", "docs/settings.md"].map(read) {
        for block in page.split("```toml\n").skip(1) {
            site.0
                .write("example.toml", block.split_once("```").unwrap().0);
            site.cli("check example.toml");
            checked += 1;
        }
    }
    assert_eq!(checked, 4);
    for block in read("docs/policy.md").split("```toml\n").skip(1) {
        site.0
            .write("example.toml", block.split_once("```").unwrap().0);
        if block.starts_with("ceiling = ") {
            site.0.ok("effectgate template ceiling > ceiling.toml");
            site.cli("check --cases example.toml");
        } else {
            assert!(site.cli("check example.toml").contains("a valid ceiling"));
        }
    }
}

#[test]
fn every_refusal_code_is_explained() {
    let page = read("docs/refusals.md");
    for code in Code::ALL {
        let is_its_row = |row: &str| {
            row.contains(&format!("`{}`", code.name())) && row.contains(code.status().as_str())
        };
        assert!(page.lines().any(is_its_row), "{}", code.name());
    }
}
