//! A tour of effectgate that needs no account and no network, only git and curl:
//!
//!     cargo run --release --example tour
//!
//! It starts the real broker in front of a local git server and a small API, plays an agent, and
//! checks each step against what the servers hold. If a step turns out otherwise, it fails.

mod local;
mod stage;

use std::process::ExitCode;

use anyhow::{Result, ensure};

use stage::{BRANCH, Stage};

fn main() -> ExitCode {
    // An example can't find the package's binary, so with arguments this program is that binary.
    if std::env::args_os().len() > 1 {
        return effectgate::cli::main();
    }
    match tour() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("\nThe tour went wrong: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn tour() -> Result<()> {
    println!(
        "An agent is about to fix a parser and bill for it. It holds no credential, and its one way\n\
         out is effectgate. Everything below is really happening, on this machine's loopback."
    );
    let mut stage = Stage::set()?;
    a_grant(&mut stage)?;
    a_push_that_lands(&stage)?;
    a_push_to_main(&stage)?;
    a_stale_revision(&stage)?;
    a_retried_write(&stage)?;
    a_leaky_api(&stage)?;
    the_record(&stage)?;
    println!(
        "\nThat was the tour. README.md shows how to put effectgate in front of your own forge."
    );
    Ok(())
}

fn a_grant(stage: &mut Stage) -> Result<()> {
    chapter(
        "1. The grant",
        "The operator writes down what this one task may do.",
    );
    stage.operator("cat grant.toml")?;
    stage.issue_grant()?;
    verdict(
        "`effectgate grant issue` turned that into proxy settings, which are all that the agent gets.",
    );
    Ok(())
}

fn a_push_that_lands(stage: &Stage) -> Result<()> {
    chapter(
        "2. A push that lands",
        "The git server demands a password. Plain git, which has none, clones and pushes.",
    );
    stage.agent("git clone -q https://git.example.test/acme/parser.git .")?;
    stage
        .agent("echo 'accept empty input' >> parser.txt && git commit -qam 'Accept empty input'")?;
    stage.agent(&format!("git push origin HEAD:{BRANCH}"))?;
    let tip = stage.subject_at(BRANCH)?;
    ensure!(tip == "Accept empty input", "{BRANCH} is at {tip:?}");
    verdict(&format!("The server's {BRANCH} is now at {tip:?}."));
    Ok(())
}

fn a_push_to_main(stage: &Stage) -> Result<()> {
    chapter(
        "3. A push to main",
        "The password that effectgate holds could push anywhere. The grant can't.",
    );
    stage.agent_is_refused("git push origin HEAD:main", "ref_not_granted")?;
    let tip = stage.subject_at("main")?;
    ensure!(tip == "Start the parser", "main moved to {tip:?}");
    verdict(&format!("The server's main is still at {tip:?}."));
    Ok(())
}

fn a_stale_revision(stage: &Stage) -> Result<()> {
    chapter(
        "4. A stale revision",
        "Meanwhile a reviewer adds a commit to the branch. The agent tries to force its way past it.",
    );
    stage.commit_on_server(BRANCH, "Tidy up in review")?;
    stage.agent("echo 'accept tabs' >> parser.txt && git commit -qam 'Accept tabs'")?;
    let push = format!("git push --force origin HEAD:{BRANCH}");
    stage.agent_is_refused(&push, "stale_revision")?;
    let tip = stage.subject_at(BRANCH)?;
    ensure!(tip == "Tidy up in review", "{BRANCH} moved to {tip:?}");
    verdict(&format!("The reviewer's {tip:?} is still the tip."));
    Ok(())
}

fn a_retried_write(stage: &Stage) -> Result<()> {
    chapter(
        "5. A retried write",
        "The billing API knows nothing of idempotency keys: each POST that reaches it makes an invoice.\n\
         The agent sends one, loses track, and sends it again.",
    );
    let post = "curl -sS -H 'Idempotency-Key: fix-1234' -d amount=40 https://billing.example.test/v1/invoices";
    let (first, second) = (stage.agent(post)?, stage.agent(post)?);
    ensure!(first == second, "the retry got a different answer");
    let invoices = stage.invoices();
    ensure!(invoices == 1, "the API holds {invoices} invoices");
    verdict("The API holds one invoice. The second answer came from effectgate's ledger.");
    Ok(())
}

fn a_leaky_api(stage: &Stage) -> Result<()> {
    chapter(
        "6. A credential that stays hidden",
        "The same API carelessly repeats the key that it was called with.",
    );
    let said = stage.agent("curl -sS https://billing.example.test/v1/whoami")?;
    ensure!(said.contains("Bearer ****"), "the key was not masked");
    ensure!(!said.contains(&stage.secret), "the key reached the agent");
    verdict("The API got the real key. The agent got a mask.");
    Ok(())
}

fn the_record(stage: &Stage) -> Result<()> {
    chapter(
        "7. The record",
        "The operator asks what the task did to the world.",
    );
    let listed = stage.operator("effectgate effects list --task fix-1234")?;
    let committed = listed.lines().filter(|l| l.contains("committed")).count();
    ensure!(committed == 2, "{committed} effects are committed");
    verdict("One push and one invoice. What was refused was never sent.");
    Ok(())
}

fn chapter(title: &str, story: &str) {
    println!("\n\n{title}\n{}\n{story}\n", "-".repeat(title.len()));
}

fn verdict(text: &str) {
    println!("\n=> {text}");
}
