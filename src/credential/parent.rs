//! The credential for a parent proxy.

use std::sync::Arc;

use http::HeaderValue;

use super::{Known, Source, placed::basic, source::Secret};
use crate::upstream::Authorization;

/// Basic with a user name, and Bearer without.
pub fn for_parent(source: Source, username: Option<String>, known: &Arc<Known>) -> Authorization {
    let secret = Arc::new(Secret::new(source, known, move |secret| {
        let (value, encoded) = match &username {
            Some(username) => basic(username, secret),
            None => (format!("Bearer {secret}"), String::new()),
        };
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| "has a line break or another character that no header can carry")?;
        value.set_sensitive(true);
        let forms = [secret.to_owned(), encoded].into_iter();
        Ok((value, forms.filter(|form| !form.is_empty()).collect()))
    }));
    Box::new(move || {
        let secret = secret.clone();
        Box::pin(async move {
            let value = secret.get().await.map(Arc::unwrap_or_clone);
            value.map_err(|refusal| refusal.by("parent_proxy.credential"))
        })
    })
}
