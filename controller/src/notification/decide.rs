//! Decides what to say, from what is wrong now and from what has been said.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use pg_api::notification::{Delivery, Notice, NoticeEvent, Notifications, Problem, ProblemKind};

use super::facts::Facts;

/// `before` has no pending notice. It is `None` when notifications have just been turned on. A
/// problem that lasts is then reported, and a gap or a success from before is not.
pub fn next(before: Option<&Notifications>, facts: &Facts, now: Timestamp) -> Notifications {
    let newest_gap_at = facts.gaps.iter().map(|gap| gap.problem.at.clone()).max();
    let last_success_at = facts.last_success_at.map(Time);
    let at_first = Notifications {
        last_success_at: last_success_at.clone(),
        last_gap_at: newest_gap_at.clone(),
        ..Default::default()
    };
    let before = before.unwrap_or(&at_first);

    let mut problems = facts.problems.clone();
    for gap in &facts.gaps {
        let is_new = Some(&gap.problem.at) > before.last_gap_at.as_ref();
        if is_new || (!gap.is_over && before.problems.contains(&gap.problem)) {
            problems.push(gap.problem.clone());
        }
    }
    let mut new = problems.clone();
    new.retain(|problem| !before.problems.iter().any(|told| is_same(told, problem)));

    // A problem also goes away when its object is deleted, and that is no recovery.
    let newest_problem_at = before.problems.iter().map(|problem| problem.at.0).max();
    let has_good_news = facts.last_good_news_at >= newest_problem_at;
    let notice = if !new.is_empty() {
        Some((NoticeEvent::Failed, new))
    } else if !problems.is_empty() || !has_good_news {
        problems = before.problems.clone();
        None
    } else if !before.problems.is_empty() {
        Some((NoticeEvent::Recovered, before.problems.clone()))
    } else if last_success_at > before.last_success_at {
        Some((NoticeEvent::Succeeded, Vec::new()))
    } else {
        None
    };
    Notifications {
        problems,
        last_success_at: last_success_at.max(before.last_success_at.clone()),
        last_gap_at: newest_gap_at.max(before.last_gap_at.clone()),
        pending: notice.map(|(event, problems)| Delivery {
            notice: Notice { event, problems },
            due_at: Time(Timestamp::from_second(now.as_second()).unwrap_or(now)),
            failures: 0,
        }),
    }
}

/// A later gap of the same archive is another problem.
fn is_same(told: &Problem, problem: &Problem) -> bool {
    (told.kind, &told.name, &told.reason) == (problem.kind, &problem.name, &problem.reason)
        && (told.at == problem.at || problem.kind != ProblemKind::Archive)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notification::facts::Gap;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn problem(kind: ProblemKind, second: i64) -> Problem {
        Problem {
            kind,
            name: format!("at-{second}"),
            reason: "PodFailed".into(),
            at: Time(at(second)),
        }
    }

    fn facts(failed_at: Option<i64>, succeeded_at: i64) -> Facts {
        Facts {
            problems: Vec::from_iter(failed_at.map(|second| problem(ProblemKind::Backup, second))),
            last_success_at: Some(at(succeeded_at)),
            last_good_news_at: Some(at(succeeded_at)),
            gaps: Vec::new(),
        }
    }

    fn said(steps: impl IntoIterator<Item = Facts>) -> Vec<Option<NoticeEvent>> {
        let mut state = None;
        let step = |facts: Facts| {
            let mut next = next(state.as_ref(), &facts, at(100));
            let pending = next.pending.take();
            state = Some(next);
            pending.map(|delivery| delivery.notice.event)
        };
        steps.into_iter().map(step).collect()
    }

    #[test]
    fn each_failure_is_told_once_and_so_is_the_recovery() {
        use NoticeEvent::*;
        let steps = [
            (facts(None, 1), None),
            (facts(None, 2), Some(Succeeded)),
            (facts(Some(3), 2), Some(Failed)),
            (facts(Some(3), 2), None),
            (facts(Some(4), 2), Some(Failed)),
            (facts(None, 5), Some(Recovered)),
            (facts(None, 5), None),
            (facts(None, 6), Some(Succeeded)),
        ];
        let (facts, expected): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
        assert_eq!(said(facts), expected);
    }

    #[test]
    fn deleting_the_failed_backup_is_no_recovery() {
        let steps = [facts(Some(3), 2), facts(None, 2), facts(None, 4)];
        assert_eq!(
            said(steps),
            [
                Some(NoticeEvent::Failed),
                None,
                Some(NoticeEvent::Recovered)
            ]
        );
    }

    #[test]
    fn a_gap_is_told_even_if_it_is_over_by_then_but_not_one_from_before() {
        let with_gap = |second, is_over| Facts {
            gaps: vec![Gap {
                problem: problem(ProblemKind::Archive, second),
                is_over,
            }],
            ..facts(None, 9)
        };
        let steps = [
            with_gap(1, true),
            with_gap(5, true),
            with_gap(5, true),
            with_gap(5, false),
        ];
        let expected = [
            None,
            Some(NoticeEvent::Failed),
            Some(NoticeEvent::Recovered),
            None,
        ];
        assert_eq!(said(steps), expected);
    }
}
