//! Chooses a rule that fits a column, its partitions, and all that foreign keys tie it to.

use std::collections::{BTreeSet, HashMap};

use super::guess::{Guess, Verdict, guess};
use crate::check::{Assignment, fit};
use crate::rules::Rule;

/// A column, by the place of the table whose entry has its rule.
type Site<'a> = (usize, &'a str);

#[derive(Clone)]
pub struct Choice {
    pub verdict: Verdict,
    /// The error says why the best guess does not fit.
    pub rule: Result<Rule, String>,
}

pub struct Chooser<'a> {
    assignment: &'a Assignment<'a>,
    /// The tables that get their rule from each site.
    tables: HashMap<Site<'a>, Vec<usize>>,
    ties: HashMap<Site<'a>, Vec<Site<'a>>>,
    chosen: HashMap<Site<'a>, Choice>,
}

impl<'a> Chooser<'a> {
    pub fn new(assignment: &'a Assignment<'a>) -> Self {
        let schema = assignment.schema;
        let site = |table: usize, column: &'a str| (assignment.giver_of(table, column), column);
        let mut tables = HashMap::<_, Vec<_>>::new();
        for (place, table) in schema.tables.iter().enumerate() {
            for column in table.stored_columns() {
                let of_the_site = tables.entry(site(place, &column.name));
                of_the_site.or_default().push(place);
            }
        }
        let mut ties = HashMap::<_, Vec<_>>::new();
        for key in &schema.foreign_keys {
            for (own, referred_to) in &key.columns {
                let child = site(key.child, own);
                let parent = site(key.parent, referred_to);
                ties.entry(child).or_default().push(parent);
                ties.entry(parent).or_default().push(child);
            }
        }
        Self {
            assignment,
            tables,
            ties,
            chosen: HashMap::new(),
        }
    }

    pub fn choose(&mut self, table: usize, column: &'a str) -> Choice {
        if let Some(choice) = self.chosen.get(&(table, column)) {
            return choice.clone();
        }
        let group = self.group_of((table, column));
        let Guess { verdict, rules } = self.guess_for(&group);
        let mut objections = rules.iter().map(|rule| self.objection(&group, rule));
        let rule = match objections.clone().position(|objection| objection.is_none()) {
            Some(place) => Ok(rules[place].clone()),
            None => Err(objections.next().flatten().unwrap_or_default()),
        };
        let choice = Choice { verdict, rule };
        for site in group {
            self.chosen.insert(site, choice.clone());
        }
        choice
    }

    fn group_of(&self, start: Site<'a>) -> BTreeSet<Site<'a>> {
        let mut group = BTreeSet::from([start]);
        let mut unvisited = vec![start];
        while let Some(site) = unvisited.pop() {
            let tied = self.ties.get(&site).into_iter().flatten();
            unvisited.extend(tied.filter(|&&other| group.insert(other)));
        }
        group
    }

    /// A rule that one of the columns has already, or else the guess for the most personal one.
    fn guess_for(&self, group: &BTreeSet<Site<'a>>) -> Guess {
        let assignment = self.assignment;
        let mut present = group
            .iter()
            .filter_map(|&(table, column)| assignment.rule(table, column));
        if let Some(rule) = present.find(|rule| **rule != Rule::Clear) {
            return Guess {
                verdict: Verdict::Harmless,
                rules: vec![rule.clone()],
            };
        }
        let tables = &assignment.schema.tables;
        let guesses = group.iter().filter_map(|&(table, column)| {
            let table = &tables[table];
            Some(guess(table, table.column(column)?))
        });
        let most_personal = guesses.max_by_key(|guess| guess.verdict);
        most_personal.unwrap_or(Guess {
            verdict: Verdict::FreeText,
            rules: Vec::new(),
        })
    }

    fn objection(&self, group: &BTreeSet<Site<'a>>, rule: &Rule) -> Option<String> {
        let schema = self.assignment.schema;
        let why = group.iter().find_map(|site| {
            self.tables.get(site)?.iter().find_map(|&place| {
                let table = &schema.tables[place];
                fit::objection(schema, table, table.column(site.1)?, rule)
            })
        })?;
        Some(format!("`{}` {why}", rule.word()))
    }
}
