//! Records sorted into groups that share every setting.

use std::collections::{BTreeMap, BTreeSet};

use crate::record::Record;
use crate::table::{Cell, Column, Show};

pub type Settings = BTreeMap<String, Cell>;

/// The settings that name a plugin, each with the plugin that others are usually compared with.
pub const ROLES: [(&str, &str); 4] =
    [("policy", "lru"), ("predictor", "none"), ("rerouter", EXACT), ("chunker", "own")];
/// The name of routing without a rerouter.
pub const EXACT: &str = "exact";

/// A setting with a column of its own. The others share the column "configuration".
pub struct Factor {
    pub key: &'static str,
    pub show: Show,
    /// How a legend names a value, which replaces the `{}`.
    pub label: &'static str,
}

pub const fn factor(key: &'static str, show: Show, label: &'static str) -> Factor {
    Factor { key, show, label }
}

/// The settings of one kind of record.
pub struct Design {
    /// In the order of the columns, which is also the order of sorting.
    pub factors: &'static [Factor],
    /// How many of the first factors make a block. What is constant in a block goes in a note.
    pub block: usize,
    /// Settings that mostly follow from the others, and are shown only to tell two rows apart.
    pub implied: &'static [&'static str],
    pub settings: fn(&Record) -> Settings,
}

#[derive(Clone)]
pub struct Group<'a> {
    pub settings: Settings,
    /// The settings that have no column and are not the same throughout the block.
    pub configuration: String,
    pub records: Vec<&'a Record>,
}

impl Group<'_> {
    pub fn get(&self, key: &str) -> &Cell {
        self.settings.get(key).unwrap_or(&Cell::Empty)
    }

    /// The label of the plugin in one of the [`ROLES`].
    pub fn plugin(&self, role: &str) -> String {
        match self.get(role) {
            Cell::Empty if role == "rerouter" => EXACT.to_owned(),
            cell => cell.to_string(),
        }
    }

    /// The median among the records that have a value.
    pub fn median(&self, value: impl Fn(&Record) -> Option<f64>) -> Option<f64> {
        let mut values: Vec<_> = self.records.iter().filter_map(|record| value(record)).collect();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
    }
}

pub struct Sweep<'a> {
    design: &'static Design,
    pub groups: Vec<Group<'a>>,
    /// The settings that neither a column nor the configuration shows.
    pub constants: Vec<String>,
}

impl<'a> Sweep<'a> {
    pub fn new(design: &'static Design, records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut sorted = BTreeMap::<_, Vec<_>>::new();
        for record in records {
            let mut settings = (design.settings)(record);
            settings.retain(|_, value| *value != Cell::Empty);
            let value = |factor: &Factor| settings.get(factor.key).cloned();
            let order: Vec<_> = design.factors.iter().map(value).collect();
            sorted.entry((order, settings)).or_default().push(record);
        }
        let mut groups: Vec<_> = (sorted.into_iter())
            .map(|((_, settings), records)| Group {
                settings,
                configuration: String::new(),
                records,
            })
            .collect();

        let block = &design.factors[..design.block];
        let mut blocks: Vec<_> = groups.chunk_by_mut(|a, b| agree(block, a, b)).collect();
        let is_only_block = blocks.len() == 1;
        let constants = blocks.iter_mut().filter_map(|groups| {
            let constants = configure(design, groups);
            let names = block.iter().map(|factor| groups[0].get(factor.key).to_string());
            let scope = match is_only_block {
                true => String::new(),
                false => format!(" for {}", join(names)),
            };
            (!constants.is_empty()).then(|| format!("Settings{scope}: {constants}."))
        });
        Self { design, constants: constants.collect(), groups }
    }

    /// Drops a setting that is `usual` throughout, and so not worth a mention.
    pub fn without_usual(mut self, key: &str, usual: f64) -> Self {
        if self.groups.iter().all(|group| group.get(key).number() == Some(usual)) {
            self.groups.iter_mut().for_each(|group| _ = group.settings.remove(key));
        }
        self
    }

    pub fn only(&self, keep: impl Fn(&Group) -> bool) -> Self {
        let groups = self.groups.iter().filter(|group| keep(group)).cloned().collect();
        Self { design: self.design, groups, constants: self.constants.clone() }
    }

    /// The values that a setting takes, in order.
    pub fn values(&self, key: &str) -> BTreeSet<&Cell> {
        self.groups.iter().filter_map(|group| group.settings.get(key)).collect()
    }

    /// Gathers the groups that differ only in the factor `key`.
    pub fn across(&self, key: &str) -> Vec<Vec<&Group<'a>>> {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for group in &self.groups {
            let others: Vec<_> = self.factors_but(key).map(|f| group.get(f.key)).collect();
            rows.entry((others, &group.configuration)).or_default().push(group);
        }
        rows.into_values().collect()
    }

    fn factors_but(&self, key: &str) -> impl Iterator<Item = &'static Factor> {
        self.design.factors.iter().filter(move |factor| factor.key != key)
    }

    /// The columns that say what each of `rows` is, but for the factor `without`.
    pub fn columns(&self, rows: &[&Group], without: &str) -> Vec<Column> {
        let column = |key: &str, show| Column {
            show,
            ..Column::new(key, key, rows.iter().map(|group| group.get(key).clone()))
        };
        let mut columns: Vec<_> =
            self.factors_but(without).map(|f| column(f.key, f.show)).collect();
        let configurations = rows.iter().map(|group| group.configuration.as_str());
        let configuration = Column::new("configuration", "configuration", configurations);
        columns.insert(self.design.block, Column { show: Show::IfRoom, ..configuration });
        let others = minor_keys(self.design, rows.iter().copied());
        let others = others.iter().filter(|key| !self.design.implied.contains(&key.as_str()));
        columns.extend(others.map(|key| column(key, Show::CsvOnly)));
        columns
    }

    /// Names groups by the factors that vary, but for `without`: a phrase for each.
    pub fn namer(&self, without: &str) -> impl Fn(&Group) -> Vec<String> + use<> {
        let (mut named, constant): (Vec<_>, Vec<_>) =
            self.factors_but(without).partition(|factor| self.values(factor.key).len() > 1);
        if named.is_empty() {
            named.extend(constant.into_iter().filter(|factor| factor.show != Show::IfVaried));
        }
        move |group| phrases(&named, group)
    }

    /// As [`Self::namer`], but with no phrase at all where nothing varies.
    pub fn varied(&self, without: &str) -> impl Fn(&Group) -> Vec<String> + use<> {
        let varies = |factor: &&Factor| self.values(factor.key).len() > 1;
        let named: Vec<_> = self.factors_but(without).filter(varies).collect();
        move |group| phrases(&named, group)
    }

    /// The labels that the groups have in one of the [`ROLES`].
    pub fn plugins(&self, role: &str) -> BTreeSet<String> {
        self.groups.iter().map(|group| group.plugin(role)).filter(|it| !it.is_empty()).collect()
    }

    /// The first of the [`ROLES`] in which the groups differ.
    pub fn varied_role(&self) -> Option<&'static str> {
        ROLES.into_iter().map(|(role, _)| role).find(|role| self.plugins(role).len() > 1)
    }

    /// What picks a group's colour in a figure, and what picks its marker. The first is the plugin
    /// that varies, or else whatever does, or else the plugin that the figure is about.
    pub fn traits(&self, without: &str) -> impl Fn(&Group) -> [String; 2] + use<> {
        let role = self.varied_role();
        let factors = self.factors_but(without).filter(|factor| Some(factor.key) != role);
        let others: Vec<_> = factors.filter(|factor| self.values(factor.key).len() > 1).collect();
        move |group| {
            let rest = join(phrases(&others, group));
            let is_chosen =
                |(role, usual)| Some(group.plugin(role)).filter(|it| !it.is_empty() && it != usual);
            match role {
                Some(role) => [group.plugin(role), rest],
                None if !rest.is_empty() => [rest, String::new()],
                None => {
                    let plugin = ROLES.into_iter().rev().find_map(is_chosen);
                    [plugin.unwrap_or_else(|| group.plugin("policy")), rest]
                }
            }
        }
    }

    /// What the names from `namer` leave unsaid, as a sentence.
    pub fn common(&self, without: &str) -> String {
        let phrases = self.factors_but(without).filter_map(|factor| {
            let values = self.values(factor.key);
            values.first().filter(|_| values.len() == 1).map(|value| phrase(factor, value))
        });
        match join(phrases) {
            none if none.is_empty() => none,
            phrases => format!("Throughout: {phrases}."),
        }
    }

    /// Notes on where the records came from: the plugins that had no sandbox, and the files.
    pub fn sources(&self) -> impl Iterator<Item = String> + use<> {
        let keys = self.groups.iter().flat_map(|group| group.settings.keys());
        let native: BTreeSet<_> = keys.filter_map(|key| key.strip_suffix(".sandboxed")).collect();
        let names = join(native.into_iter().map(str::to_owned));
        let note = (!names.is_empty()).then(|| format!("Unsandboxed Python objects: {names}."));
        note.into_iter().chain(self.files())
    }

    /// A note that names the files, unless the records came from none.
    fn files(&self) -> Option<String> {
        let records = self.groups.iter().flat_map(|group| &group.records);
        let files: BTreeSet<_> = records.filter_map(|record| record.file.clone()).collect();
        (!files.is_empty()).then(|| format!("Source: {}.", join(files)))
    }
}

/// Joins the phrases that are not empty.
pub fn join(phrases: impl IntoIterator<Item = String>) -> String {
    phrases.into_iter().filter(|phrase| !phrase.is_empty()).collect::<Vec<_>>().join(", ")
}

fn phrases(factors: &[&Factor], group: &Group) -> Vec<String> {
    let phrases = factors.iter().map(|factor| phrase(factor, group.get(factor.key)));
    phrases.chain([group.configuration.clone()]).collect()
}

fn phrase(factor: &Factor, value: &Cell) -> String {
    match value {
        Cell::Empty => String::new(),
        Cell::Text(text) if text == "none" => format!("no {}", factor.key),
        _ => factor.label.replace("{}", &value.to_string()),
    }
}

fn agree(factors: &[Factor], a: &Group, b: &Group) -> bool {
    factors.iter().all(|factor| a.get(factor.key) == b.get(factor.key))
}

/// The settings of these groups that are not factors.
fn minor_keys<'a>(
    design: &Design,
    groups: impl IntoIterator<Item = &'a Group<'a>>,
) -> BTreeSet<String> {
    let keys: BTreeSet<_> = groups.into_iter().flat_map(|group| group.settings.keys()).collect();
    let is_minor = |key: &&String| design.factors.iter().all(|factor| factor.key != *key);
    keys.into_iter().filter(is_minor).cloned().collect()
}

/// Gives each group of a block its configuration, and returns the settings that are constant.
fn configure(design: &Design, block: &mut [Group]) -> String {
    let (mut varied, mut constants) = (BTreeSet::new(), Vec::new());
    let keys = minor_keys(design, block.iter());
    for key in keys.iter().filter(|key| !design.implied.contains(&key.as_str())) {
        let values: BTreeSet<_> =
            block.iter().filter_map(|group| group.settings.get(key)).collect();
        // A run that ended in an error may not have learnt all its settings.
        let has = |group: &Group, key: &str| group.settings.contains_key(key);
        let is_everywhere = block.iter().all(|group| has(group, key) || has(group, "error"));
        match values.first() {
            // A dot marks a plugin's hash or parameter, of which there are too many to list.
            Some(_) if values.len() == 1 && key.contains('.') => {}
            Some(value) if values.len() == 1 && is_everywhere => {
                constants.push(assignment(key, value))
            }
            _ => _ = varied.insert(key),
        }
    }
    let mut lookalikes = BTreeMap::<Vec<Cell>, Vec<&mut Group>>::new();
    for group in block {
        let shown = design.factors.iter().map(|f| f.key).chain(varied.iter().map(|k| k.as_str()));
        lookalikes
            .entry(shown.map(|key| group.get(key).clone()).collect())
            .or_default()
            .push(group);
    }
    // Groups that would look alike also show whatever else tells them apart.
    for lookalikes in lookalikes.into_values() {
        let differs =
            |key: &&String| lookalikes.iter().any(|other| other.get(key) != lookalikes[0].get(key));
        let shown: Vec<_> =
            keys.iter().filter(|key| varied.contains(key) || differs(key)).collect();
        for group in lookalikes {
            let settings = shown.iter().filter_map(|&key| group.settings.get_key_value(key));
            group.configuration = join(settings.map(|(key, value)| assignment(key, value)));
        }
    }
    join(constants)
}

fn assignment(key: &str, value: &Cell) -> String {
    format!("{key}={value}")
}
