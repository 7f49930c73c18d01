//! Slips in an exports file.

use super::Check;
use crate::commands::line;
use crate::exports::{Entry, Word};
use crate::fields::nearest;
use crate::finding::{Finding, Fix};
use crate::{Case, Report, Subject};

pub const CHECK: Check =
    Check { ids: &["exports-space", "exports-option", "exports-everyone", "nfs-read-only", "nfs-root-squashed"], run };

const OPTIONS: &str = "ro rw sync async secure insecure wdelay no_wdelay hide nohide crossmnt nocrossmnt subtree_check \
    no_subtree_check secure_locks insecure_locks auth_nlm no_auth_nlm root_squash no_root_squash all_squash no_all_squash \
    anonuid anongid squash_uids squash_gids mountpoint mp fsid refer replicas sec xprtsec pnfs no_pnfs acl no_acl nordirplus \
    security_label reexport";
pub const COST_OF_ROOT: &str = "root on any of those clients is root on all that is exported";

/// Replaces whole words in a file, on one line or on all.
pub fn substitution(advice: &str, file: &str, at: Option<usize>, old: &str, new: &str) -> Fix {
    let escaped = |text: &str, special: &str| {
        String::from_iter(text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])))
    };
    let old = escaped(old, r"\/.*[^$+?(){|").split_whitespace().collect::<Vec<_>>().join("[[:space:]]*");
    let (at, new) = (at.map(|at| at.to_string()).unwrap_or_default(), escaped(new, r"\/&"));
    let script = format!(r#"{at}s/([[:space:]"]){old}([[:space:]",\]|$)/\1{new}\2/"#);
    Fix::run(advice, line(&["sed", "-i.bak", "-E", "-e", &script, "--", file]))
}

fn run(case: &Case, report: &mut Report) {
    for (file, entries) in &case.exports {
        for entry in entries {
            let before = |index: usize| index.checked_sub(1).map(|index| &entry.words[index]);
            let mut words = entry.words.iter().enumerate();
            let slip = words.find_map(|(index, word)| slip(file, entry, before(index), word));
            report.add(slip.or_else(|| entry.words.iter().find_map(|word| default(file, entry, word))));
        }
    }
}

fn finding(
    make: fn(&'static str, &Subject, String) -> Finding,
    id: &'static str,
    file: &str,
    word: &Word,
    cause: String,
) -> Finding {
    make(id, &Subject::new("line", format!("{file}:{}", word.line)), cause).seen(format!("it says {}", word.written))
}

fn slip(file: &str, entry: &Entry, before: Option<&Word>, word: &Word) -> Option<Finding> {
    let (path, written) = (&entry.path, &word.written);
    let edit = |advice: &str, old: &str, new: &str| {
        substitution(&format!("{advice}, and run `exportfs -ra`"), file, Some(word.line), old, new)
    };
    let proved = |id, cause: String, fix: Fix| Some(finding(Finding::proved, id, file, word, cause).fix(fix));
    let host =
        before.filter(|before| !before.is_defaults() && !before.written.contains('(') && written.starts_with('('));
    if let Some(host) = host.map(|host| &host.written) {
        let cause =
            format!("the space after {host} gives it only the defaults, and gives everyone {path} with {written}");
        return proved(
            "exports-space",
            cause,
            edit("remove the space", &format!("{host} {written}"), &format!("{host}{written}")),
        );
    }
    if written.contains('(') && written.contains(char::is_whitespace) {
        let cause = format!("a space within the options of {path} ends them early");
        return proved(
            "exports-space",
            cause,
            edit("remove the space", written, &written.replace(char::is_whitespace, "")),
        );
    }
    if let Some(unknown) =
        word.options().find(|option| !OPTIONS.split(' ').any(|known| Some(known) == option.split('=').next()))
    {
        let kept =
            word.options().filter_map(|own| if own == unknown { nearest(own, OPTIONS.split(' ')) } else { Some(own) });
        let corrected = written.replace(&Vec::from_iter(word.options()).join(","), &Vec::from_iter(kept).join(","));
        return proved(
            "exports-option",
            format!("exportfs knows no option {unknown}, so it does not export {path}"),
            edit("correct or drop it", written, &corrected),
        );
    }
    let cause = format!("these options follow no host, so everyone may mount {path}");
    written.starts_with('(').then(|| {
        proved(
            "exports-everyone",
            cause,
            Fix::advice("put a host or a subnet before the bracket; `*` says that everyone is meant"),
        )
    })?
}

/// What holds only because nothing was written, and is often not meant.
fn default(file: &str, entry: &Entry, word: &Word) -> Option<Finding> {
    let defaults =
        entry.words.iter().take_while(|other| !std::ptr::eq(*other, word)).filter(|other| other.is_defaults()).last();
    let options: Vec<&str> = defaults.into_iter().flat_map(Word::options).chain(word.options()).collect();
    let (path, client) = (&entry.path, Some(word.client()).filter(|_| !word.is_defaults())?);
    let adding = |advice: &str, option: &str| {
        let new = format!("{client}({})", Vec::from_iter(word.options().chain([option])).join(","));
        substitution(&format!("{advice}, and run `exportfs -ra`"), file, Some(word.line), &word.written, &new)
    };
    let suspected = |id, cause| finding(Finding::suspected, id, file, word, cause);
    if !options.iter().any(|option| ["ro", "rw"].contains(option)) {
        let finding = suspected(
            "nfs-read-only",
            format!("{client} gets {path} read-only, since neither `ro` nor `rw` is written"),
        );
        return Some(
            finding
                .fix(adding("if that is meant, say so", "ro"))
                .fix(adding("allow writing", "rw").loosens("those clients can change its files")),
        );
    }
    let is_unsaid = options.contains(&"rw")
        && !options.iter().any(|option| ["root_squash", "no_root_squash", "all_squash"].contains(option));
    let cause = format!(
        "root on {client} is squashed to nobody, as it is by default, so it cannot make folders in {path} or change owners"
    );
    let keep = adding("if that is meant, say so; the folder must then be the clients' user's", "root_squash");
    is_unsaid.then(|| {
        suspected("nfs-root-squashed", cause)
            .fix(keep)
            .fix(adding("let root be root", "no_root_squash").loosens(COST_OF_ROOT))
    })
}
