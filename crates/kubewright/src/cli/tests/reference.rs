//! Generates the reference pages for the commands and the cluster file, and compares them with the committed ones.

use clap::{Arg, Command};
use serde_json::Value;

use super::{command_line, repository};

const UPDATE: &str = "KUBEWRIGHT_UPDATE_DOCS";

#[test]
fn the_commands_page_is_current() {
    compare("docs/reference/commands.md", "the help text", &commands_page());
}

#[test]
fn the_cluster_file_page_is_current() {
    compare("docs/reference/cluster-file.md", "the JSON Schema", &cluster_file_page());
}

fn compare(page: &str, source: &str, body: &str) {
    let update = format!("{UPDATE}=1 scripts/test --quick");
    let generated = format!("<!-- Generated from {source}. To update this page, run: {update} -->\n\n{body}");
    let path = repository().join(page);
    let committed = std::fs::read_to_string(&path).unwrap();
    if committed != generated {
        let difference = committed.lines().zip(generated.lines()).find(|(old, new)| old != new);
        assert!(std::env::var_os(UPDATE).is_some(), "{page} is out of date: run `{update}`\n{difference:#?}");
        std::fs::write(path, &generated).unwrap();
    }
    let undescribed: Vec<_> = body.lines().filter(|row| row.ends_with("|  |")).collect();
    assert!(undescribed.is_empty(), "these need a doc comment: {undescribed:#?}");
}

fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| {
        format!("| {} |\n", cells.map(|cell| cell.replace('\n', " ").replace('|', "\\|")).join(" | "))
    };
    let rows: String = rows.into_iter().map(line).collect();
    if rows.is_empty() { rows } else { format!("\n{}{}|\n{rows}", line(headings.map(Into::into)), "|---".repeat(N)) }
}

/// Joins the parts that are not empty, each with a full stop.
fn sentences(parts: impl IntoIterator<Item = String>) -> String {
    let parts = parts.into_iter().filter(|part| !part.is_empty());
    parts.map(|part| format!("{}.", part.trim_end_matches('.'))).collect::<Vec<_>>().join(" ")
}

fn labelled(label: &str, values: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let quoted: Vec<_> = values.into_iter().map(|value| format!("`{value}`")).collect();
    if quoted.is_empty() { String::new() } else { format!("{label}: {}", quoted.join(", ")) }
}

fn commands_page() -> String {
    let root = command_line();
    let commands = runnable(&root);
    let summary = |command: &&Command| {
        let link = format!("[`{}`](#{})", name(command), name(command).replace(' ', "-"));
        [link, sentences(command.get_about().map(ToString::to_string))]
    };
    let section = |command: &&Command| {
        let about = sentences(command.get_long_about().or(command.get_about()).map(ToString::to_string));
        let usage = (*command).clone().render_usage().to_string();
        let usage = usage.trim_start_matches("Usage: ").replace("\n       ", "\n");
        let is_own = |argument: &&Arg| !root.get_arguments().any(|global| global.get_id() == argument.get_id());
        // `upgrade apply --version` is not the root's flag of that name.
        let own = command.get_arguments().filter(|argument| is_own(argument) || argument.get_id() == "version");
        format!("\n## `{}`\n\n{about}\n\n```text\n{usage}\n```\n{}", name(command), arguments(own))
    };
    format!(
        "# Commands\n\n`kubewright COMMAND --help` prints the same text. [Scripting](scripting.md) has the exit statuses \
         and the JSON output.\n{}\n## Global options\n{}{}",
        table(["Command", "Description"], commands.iter().map(summary)),
        arguments(root.get_arguments()),
        commands.iter().map(section).collect::<String>()
    )
}

/// The commands under `parent`, except those that only group others.
fn runnable(parent: &Command) -> Vec<&Command> {
    let children = parent.get_subcommands().filter(|child| child.get_name() != "help" && !child.is_hide_set());
    let itself = |child: &&Command| !child.is_subcommand_required_set();
    children.flat_map(|child| Some(child).filter(itself).into_iter().chain(runnable(child))).collect()
}

fn name(command: &Command) -> &str {
    command.get_bin_name().unwrap().trim_start_matches("kubewright ")
}

fn arguments<'a>(all: impl Iterator<Item = &'a Arg>) -> String {
    let mut shown: Vec<_> = all.filter(|argument| !argument.is_hide_set()).collect();
    shown.sort_by_key(|argument| !argument.is_positional());
    let row = |argument: &Arg| {
        let short = argument.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
        let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
        let (help, default) = help.split_once(" [default: ").unwrap_or((&help, ""));
        let defaults = argument.get_default_values().iter().filter(|_| argument.get_action().takes_values());
        let aliases = argument.get_visible_aliases().unwrap_or_default();
        let description = sentences([
            help.to_owned(),
            labelled("Values", argument.get_possible_values().iter().map(|value| value.get_name())),
            default.strip_suffix(']').map(|default| format!("Default: {default}")).unwrap_or_default(),
            labelled("Default", defaults.map(|value| value.display())),
            labelled("Environment variable", argument.get_env().map(|name| name.display())),
            labelled("Alias", aliases.iter().map(|alias| format!("--{alias}"))),
        ]);
        [format!("`{short}{argument}`"), description]
    };
    table(["Argument", "Description"], shown.into_iter().map(row))
}

fn cluster_file_page() -> String {
    let schema = kw_spec::schema();
    let mut page =
        "# The cluster file\n\nThese are the fields of `kubewright/v1`. `kubewright schema` prints them as a JSON \
        Schema, for editors.\n[Configure a cluster with a file](../guides/cluster-file.md) has examples, and says what \
        `apply` can change.\n"
            .to_owned();
    let mut fields = Fields { schema: &schema, objects: vec![(String::new(), &schema)] };
    let mut next = 0;
    while let Some((path, object)) = fields.objects.get(next).cloned() {
        if next > 0 {
            page += &format!("\n## `{path}`\n");
        }
        let rows = object["properties"].as_object().unwrap().keys().map(|name| fields.row(&path, object, name));
        page += &table(["Field", "Type", "Description"], rows);
        next += 1;
    }
    page
}

struct Fields<'a> {
    schema: &'a Value,
    /// Each type that has fields, under the shortest path that leads to it. Each gets a section.
    objects: Vec<(String, &'a Value)>,
}

impl<'a> Fields<'a> {
    fn row(&mut self, parent: &str, object: &'a Value, name: &str) -> [String; 3] {
        let field = &object["properties"][name];
        let (outer, path) = (self.resolve(field), format!("{parent}.{name}"));
        let inner = outer.get("items").map_or(outer, |item| self.resolve(item));
        let description = [field, inner].into_iter().find_map(|own| own["description"].as_str());
        let is_required = object["required"].as_array().is_some_and(|names| names.contains(&name.into()));
        let default = Some(&field["default"]).filter(|default| default.is_string() || default.is_number());
        let description = sentences([
            description.unwrap_or_default().to_owned(),
            choices(inner),
            labelled("Default", default.map(|default| default.to_string().replace('"', ""))),
            if is_required { "Required" } else { "" }.to_owned(),
        ]);
        [format!("`{name}`"), self.type_name(path.trim_start_matches('.'), field), description]
    }

    /// Looks through references, and through the `anyOf` of an optional field.
    fn resolve(&self, field: &'a Value) -> &'a Value {
        match (field["$ref"].as_str(), field["anyOf"].get(0)) {
            (Some(reference), _) => self.schema.pointer(reference.trim_start_matches('#')).unwrap(),
            (None, Some(first)) => self.resolve(first),
            (None, None) => field,
        }
    }

    fn type_name(&mut self, path: &str, field: &'a Value) -> String {
        let field = self.resolve(field);
        if field.get("properties").is_some() {
            if !self.objects.iter().any(|(_, known)| *known == field) {
                self.objects.push((path.to_owned(), field));
            }
            let (section, _) = self.objects.iter().find(|(_, known)| *known == field).unwrap();
            return format!("[object](#{})", section.replace(['.', '[', ']'], "").to_lowercase());
        }
        let own = field["type"].get(0).unwrap_or(&field["type"]).as_str();
        match own.or(field.get("oneOf").map(|_| "string")).unwrap_or("object") {
            "array" => format!("list of {}", self.type_name(&format!("{path}[]"), &field["items"])),
            "object" if field["additionalProperties"].is_object() => {
                format!("map of {}", self.type_name(path, &field["additionalProperties"]))
            }
            plain => plain.to_owned(),
        }
    }
}

/// The values of an enum. Those that have a description are listed with it.
fn choices(field: &Value) -> String {
    let groups = field["oneOf"].as_array().map_or(std::slice::from_ref(field), Vec::as_slice);
    let values = groups.iter().flat_map(|group| {
        let plain = group["enum"].as_array().into_iter().flatten().map(|value| (value, None));
        plain.chain(group.get("const").map(|value| (value, group["description"].as_str())))
    });
    let listed: Vec<_> = values
        .map(|(value, meaning)| {
            let meaning = meaning.map(|meaning| format!(" ({})", meaning.trim_end_matches('.'))).unwrap_or_default();
            format!("`{}`{meaning}", value.as_str().unwrap())
        })
        .collect();
    if listed.is_empty() { String::new() } else { format!("Values: {}", listed.join(", ")) }
}
