//! What a connection's folder lets us recover, and the removal of the WAL that has expired.

use chrono::{DateTime, Utc};
use pg_core::Result;
use pg_repository::ConnectionFolder;
use pg_repository::format::physical::{Base, Inventory, Route, Window};

use super::archive::Stretch;

#[derive(Default)]
pub struct Survey {
    /// Each has the system identifier of its server.
    windows: Vec<(String, Window)>,
    /// The server that the archiver was storing.
    server: Option<String>,
    /// The window that a base backup and the archiver's stretch make together. It grows with the stretch.
    growing: Option<Window>,
    /// The stretch that the archiver was storing.
    stretch_id: Option<u64>,
    /// The folders of the base backups that make the older ones of their lineages unnecessary.
    pub oldest_needed_bases: Vec<String>,
    /// Why some base backups do not count.
    pub complaints: Vec<String>,
}

/// `stretch` must be from before this is called. Retention keeps the moments from `oldest_moment` on.
pub async fn run(
    parent: &ConnectionFolder,
    stretch: Option<&Stretch>,
    oldest_moment: DateTime<Utc>,
) -> Result<Survey> {
    let mut survey = Survey {
        stretch_id: stretch.map(|stretch| stretch.id),
        ..Default::default()
    };
    for lineage in parent.lineages().await? {
        let own_stretch = stretch.filter(|stretch| stretch.lineage == lineage.name());
        if own_stretch.is_some() {
            survey.server = Some(lineage.identity.system_identifier.clone());
        }
        survey.add(lineage.inventory().await?, own_stretch, oldest_moment);
    }
    Ok(survey)
}

/// Leaves alone a lineage that has only others' base backups. Returns how many objects it deleted.
pub async fn delete_expired_wal(
    parent: &ConnectionFolder,
    installation: &str,
    oldest_moment: DateTime<Utc>,
) -> Result<usize> {
    let mut deleted = 0;
    for lineage in parent.lineages().await? {
        let inventory = lineage.inventory().await?;
        let is_own = |base: &Base| base.manifest.started.installation() == Some(installation);
        if !inventory.bases.is_empty() && !inventory.bases.iter().any(is_own) {
            continue;
        }
        let expired = Vec::from_iter(inventory.expired_wal(oldest_moment).into_iter().cloned());
        lineage.delete_wal(&expired).await?;
        lineage.delete_events_before(oldest_moment).await?;
        deleted += expired.len();
    }
    Ok(deleted)
}

impl Survey {
    fn add(
        &mut self,
        inventory: Inventory,
        stretch: Option<&Stretch>,
        oldest_moment: DateTime<Utc>,
    ) {
        let history = inventory.newest_history();
        let routes = inventory.routes(history.as_ref());
        for route in &routes {
            let server = route.base.manifest.server.system_identifier.clone();
            self.windows.push((server, route.window()));
        }
        if let Some(stretch) = stretch {
            let leads_to_it = |route: &&Route| {
                Some(&route.history) == history.as_ref()
                    && route.history.timeline == stretch.timeline
                    && route.chain.end >= stretch.end
            };
            let windows = routes.iter().filter(leads_to_it).map(Route::window);
            self.growing = windows.min_by_key(|window| window.from);
        }
        let oldest_needed = inventory.oldest_needed_base(oldest_moment);
        self.oldest_needed_bases
            .extend(oldest_needed.map(|base| base.name.clone()));
        self.complaints.extend(inventory.complaints);
    }

    /// False if the archiver has gone on to a stretch that this survey knows nothing of.
    pub fn knows(&self, stretch: &Stretch) -> bool {
        self.stretch_id == Some(stretch.id)
    }

    /// Takes note of what the archiver has stored since the survey.
    pub fn extend_with(&mut self, stretch: &Stretch) {
        if self.knows(stretch)
            && let Some(window) = &mut self.growing
        {
            window.to = window.to.max(stretch.complete_until);
        }
    }

    /// True if WAL is being stored that no base backup leads to.
    pub fn needs_a_base(&self) -> bool {
        self.stretch_id.is_some() && self.growing.is_none()
    }

    /// Another server counts only if it came before this one. Otherwise it could hide a gap.
    pub fn windows(&self) -> Vec<Window> {
        let of_this_server = |server: &str| self.server.as_ref().is_none_or(|own| own == server);
        let own = self
            .windows
            .iter()
            .filter(|(server, _)| of_this_server(server));
        let first_moment = own.map(|(_, window)| window.from).min();
        let mut windows = Vec::from_iter(self.growing);
        for (server, window) in &self.windows {
            if of_this_server(server) || first_moment.is_none_or(|first| window.to < first) {
                windows.push(*window);
            }
        }
        Window::joined(windows)
    }
}

#[cfg(test)]
mod tests {
    use pg_repository::format::physical::{BaseManifest, Lsn, WalObject};

    use super::*;

    fn stretch(id: u64, end: u64, second: i64) -> Stretch {
        Stretch {
            id,
            lineage: "7-1-1".into(),
            timeline: 1,
            end: Lsn(end),
            complete_until: DateTime::from_timestamp(second, 0).unwrap(),
        }
    }

    /// The base backup ends at 100, in second 10. The archiver has reached 400, in second 40.
    fn survey_of(wal: Vec<WalObject>) -> Survey {
        let base = Base {
            name: "base".into(),
            manifest: BaseManifest::sample(100, 10),
            is_pinned: false,
        };
        let inventory = Inventory {
            wal,
            bases: vec![base],
            ..Default::default()
        };
        let mut survey = Survey {
            stretch_id: Some(1),
            ..Default::default()
        };
        survey.add(inventory, Some(&stretch(1, 400, 40)), DateTime::UNIX_EPOCH);
        survey
    }

    fn last_second(survey: &Survey) -> i64 {
        survey.windows().last().unwrap().to.timestamp()
    }

    #[test]
    fn the_window_grows_only_with_the_stretch_that_was_surveyed() {
        let mut survey = survey_of(vec![WalObject::sample(1, 0, 400, 40)]);
        assert!(!survey.needs_a_base());
        survey.extend_with(&stretch(1, 500, 50));
        survey.extend_with(&stretch(2, 900, 90));
        assert_eq!(last_second(&survey), 50);
    }

    #[test]
    fn wal_after_a_missing_object_adds_nothing_and_needs_a_base_backup() {
        let wal = vec![
            WalObject::sample(1, 0, 200, 20),
            WalObject::sample(1, 300, 400, 40),
        ];
        let mut survey = survey_of(wal);
        survey.extend_with(&stretch(1, 500, 50));
        assert!(survey.needs_a_base());
        assert_eq!(last_second(&survey), 20);
    }

    #[test]
    fn another_server_counts_only_before_this_one() {
        let mut survey = survey_of(vec![WalObject::sample(1, 0, 400, 40)]);
        survey.server = Some(survey.windows[0].0.clone());
        let second = |number| DateTime::from_timestamp(number, 0).unwrap();
        for (from, to) in [(1, 5), (30, 90)] {
            survey.windows.push((
                "another".into(),
                Window {
                    from: second(from),
                    to: second(to),
                },
            ));
        }
        assert_eq!(survey.windows().len(), 2);
        assert_eq!(last_second(&survey), 40);
    }
}
