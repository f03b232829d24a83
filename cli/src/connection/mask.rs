//! A connection's masking rules: the flags that give them, and what is checked before they are saved.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use pg_api::PostgresConnection;
use pg_api::mask::{MAX_COMPRESSED_BYTES, MAX_PLAIN_BYTES, Mask};
use pg_core::text;
use pg_masking::{Key, Rules, packed};

use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::terminal;

pub fn read_file(path: &str) -> Result<String> {
    let content = std::fs::read(path).map_err(|error| {
        Error::new(
            format!("cannot read {path:?}: {error}"),
            "give --mask the path of a rules file",
        )
    })?;
    Ok(pg_masking::text_of_file(&content)?)
}

/// The rules in this file, with no key yet. Fails if the file has mistakes.
pub fn of_file(path: &str) -> Result<Mask> {
    let text = read_file(path)?;
    let problems = Rules::parse(&text)?.problems;
    if !problems.is_empty() {
        let count = text::count(problems.len() as i64, "problem");
        let cause = format!(
            "the masking rules have {count}:\n  {}",
            problems.join("\n  ")
        );
        return Err(Error::new(
            cause,
            format!("correct {path}; nothing was changed"),
        ));
    }
    if text.len() <= MAX_PLAIN_BYTES {
        return Ok(Mask {
            rules: Some(text),
            ..Default::default()
        });
    }
    let compressed = packed::pack(&text)?;
    if compressed.len() > MAX_COMPRESSED_BYTES {
        let size = text::size(compressed.len() as i64);
        return Err(Error::new(
            format!(
                "the masking rules take {size} even when compressed, which is too much for a connection"
            ),
            "remove their comments, or make tables `empty`",
        ));
    }
    Ok(Mask {
        compressed_rules: Some(compressed),
        ..Default::default()
    })
}

pub fn rules_of(connection: &PostgresConnection) -> Result<Option<Rules>> {
    let Some(mask) = &connection.spec.restore.mask else {
        return Ok(None);
    };
    let text = packed::rules(mask.rules.as_deref(), mask.compressed_rules.as_deref())?;
    Ok(Some(Rules::parse(&text)?))
}

/// Otherwise a mistake would show only in the first restore.
pub async fn check_key(session: &Session, name: &str) -> Result {
    if session.is_client_dry_run() {
        return Ok(());
    }
    let Ok(Some(secret)) = session.api::<Secret>()?.get_opt(name).await else {
        terminal::warn(&format!(
            "cannot read Secret {name:?}; restores wait until it has the masking key"
        ));
        return Ok(());
    };
    let values = secret.data.unwrap_or_default();
    let keys = Vec::from_iter(values.keys().cloned());
    let key = Mask::choose_key(name, &keys)?;
    Key::new(&values[key].0, &format!("Secret {name:?}"))?;
    Ok(())
}

/// The definition of an older release drops the rules in silence, and restores would be unmasked.
pub async fn require_support(session: &Session) -> Result {
    if session.is_client_dry_run() {
        return Ok(());
    }
    let mut probe = PostgresConnection::new("", Default::default());
    probe.metadata.generate_name = Some("mask-".into());
    probe.metadata.name = None;
    probe.spec.secret.name = "none".into();
    probe.spec.restore.mask = Some(Mask {
        key_secret: "none".into(),
        rules: Some("none".into()),
        compressed_rules: None,
    });
    let only_try = kube::api::PostParams {
        dry_run: true,
        ..Default::default()
    };
    match session
        .api::<PostgresConnection>()?
        .create(&only_try, &probe)
        .await
    {
        Ok(answer) if answer.spec.restore.mask.is_none() => Err(Error::new(
            "the installation is older than this plugin, and cannot mask",
            "upgrade it: kubectl pg install --image IMAGE",
        )),
        _ => Ok(()),
    }
}

/// For `add --overwrite` without rules.
pub async fn refuse_if_masked(session: &Session, name: &str) -> Result {
    let existing = session.api::<PostgresConnection>()?.get_opt(name).await?;
    let Some(masked) = existing.filter(|one| one.spec.restore.mask.is_some()) else {
        return Ok(());
    };
    let unset = session.command(&format!(
        "connection set {} --unset mask",
        masked.name_any()
    ));
    Err(Error::new(
        "this would remove the masking rules, so restores would bring real data",
        format!("give --mask and --mask-key-secret again, or first run: {unset}"),
    ))
}

pub fn describe(connection: &PostgresConnection) -> String {
    let Some(mask) = &connection.spec.restore.mask else {
        return String::new();
    };
    let rules = match rules_of(connection) {
        Ok(Some(rules)) if rules.problems.is_empty() => {
            format!(
                "rules for {}",
                text::count(rules.table_count() as i64, "table")
            )
        }
        _ => "rules that have MISTAKES".into(),
    };
    format!("{rules}, with the key in the Secret {}", mask.key_secret)
}
