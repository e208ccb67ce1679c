//! The admin API's handlers.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, anyhow, bail};
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    routing::post,
};
use tokio::net::UnixListener;

use super::{
    Environment,
    api::{
        CheckGrant, EffectView, GrantFile, IssueGrant, IssuedGrant, ListEffects, Operation,
        ResolveEffect, RevokeGrant,
    },
};
use crate::{
    broker::{Broker, GrantError},
    effect::{Code, TaskName, quoted},
    grant::Mistake,
    ledger,
};

struct Admin {
    broker: Arc<Broker>,
    environment: Environment,
}

/// The caller holds the ledger's lock, so a socket that is already there is a dead broker's.
pub fn bind(path: &Path) -> anyhow::Result<UnixListener> {
    // Bound inside a private folder and then moved, so that it is never open to others.
    let mut private = tempfile::Builder::new();
    private
        .prefix("")
        .rand_bytes(6)
        .permissions(Permissions::from_mode(0o700));
    let bind = || {
        std::os::unix::net::SocketAddr::from_pathname(path)?;
        let folder = private.tempdir_in(path.parent().unwrap_or(path))?;
        let hidden = folder.path().join("s");
        let listener = UnixListener::bind(&hidden)?;
        fs::set_permissions(&hidden, Permissions::from_mode(0o600))?;
        fs::rename(&hidden, path).map(|()| listener)
    };
    bind().map_err(|error| match error.kind() {
        io::ErrorKind::InvalidInput => anyhow!(
            "{} is too long for a socket; choose a shorter state_dir",
            path.display()
        ),
        _ => anyhow!("{} can't be made: {error}", path.display()),
    })
}

pub async fn serve(
    listener: UnixListener,
    broker: Arc<Broker>,
    environment: Environment,
) -> io::Result<()> {
    let routes = Router::new();
    let routes = route(route(route(routes, issue), check), revoke);
    let routes = route(route(routes, list), resolve);
    let admin = Arc::new(Admin {
        broker,
        environment,
    });
    axum::serve(
        listener,
        routes
            .layer(DefaultBodyLimit::max(16 * 1024 * 1024))
            .with_state(admin),
    )
    .await
}

fn route<O: Operation + 'static, F>(
    routes: Router<Arc<Admin>>,
    handle: fn(Arc<Admin>, O) -> F,
) -> Router<Arc<Admin>>
where
    F: Future<Output = anyhow::Result<O::Reply>> + Send + 'static,
{
    let handler = move |State(admin), Json(operation)| async move {
        handle(admin, operation)
            .await
            .map(Json)
            .map_err(|error| (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")))
    };
    routes.route(O::PATH, post(handler))
}

async fn issue(admin: Arc<Admin>, IssueGrant(file): IssueGrant) -> anyhow::Result<IssuedGrant> {
    let new = admin
        .broker
        .issue(file.source.clone())
        .await
        .map_err(|error| match error {
            GrantError::Mistake(mistake) => shown(&mistake, &file),
            GrantError::Refused(refusal) if refusal.code == Code::UpstreamFailed => {
                anyhow!(
                    "{refusal} Check the repository's name and the service's url and credential."
                )
            }
            error => error.into(),
        })?;
    Ok(IssuedGrant {
        env: admin.environment.for_grant(&new.grant, &new.token),
        grant: new.id,
        task: new.grant.task.clone(),
        token: new.token,
        expires_at: new.expires_at,
        attempt: new.attempt,
        warnings: new.warnings,
    })
}

async fn check(admin: Arc<Admin>, CheckGrant(file): CheckGrant) -> anyhow::Result<TaskName> {
    Ok(admin
        .broker
        .check(&file.source)
        .map_err(|mistake| shown(&mistake, &file))?
        .task)
}

async fn revoke(admin: Arc<Admin>, RevokeGrant { grant }: RevokeGrant) -> anyhow::Result<TaskName> {
    let task = admin
        .broker
        .revoke(grant)
        .await
        .context("the ledger failed")?;
    task.context(
        "there is no such grant; give the id that `grant issue` printed, which starts with g-",
    )
}

async fn list(
    admin: Arc<Admin>,
    ListEffects { task }: ListEffects,
) -> anyhow::Result<Vec<EffectView>> {
    let ledger = admin.broker.ledger();
    ledger.task(task.clone()).await?.with_context(|| {
        format!(
            "no grant was ever issued for the task {}",
            quoted(task.as_str())
        )
    })?;
    Ok(ledger
        .effects(task)
        .await?
        .into_iter()
        .map(EffectView::from)
        .collect())
}

async fn resolve(admin: Arc<Admin>, request: ResolveEffect) -> anyhow::Result<()> {
    let note = format!("settled by {}: {}", request.who, request.why);
    match admin
        .broker
        .resolve(request.effect, request.applied, note)
        .await?
    {
        Some(ledger::State::Unknown) => Ok(()),
        Some(state) => bail!("that effect is {state}; only an unknown one can be settled by hand"),
        None => bail!("there is no such effect; `effects list` shows their ids"),
    }
}

fn shown(mistake: &Mistake, file: &GrantFile) -> anyhow::Error {
    anyhow!(mistake.render(&file.name, &file.source.text))
}
