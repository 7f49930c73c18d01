//! Mistakes in an NFS server's exports file.

use crate::commands::sed;
use crate::exports::{Entry, Word};
use crate::fields::nearest;
use crate::finding::{Certainty, Finding, Fix};
use crate::{Facts, Report, Subject};

const OPTIONS: &str = "ro rw sync async secure insecure wdelay no_wdelay hide nohide crossmnt nocrossmnt subtree_check \
    no_subtree_check secure_locks insecure_locks auth_nlm no_auth_nlm root_squash no_root_squash all_squash no_all_squash \
    anonuid anongid squash_uids squash_gids mountpoint mp fsid refer replicas sec xprtsec pnfs no_pnfs acl no_acl nordirplus \
    security_label reexport";
pub const COST_OF_ROOT: &str = "root on any of those clients has root's rights over everything in the export";

/// One word of an entry, with the words before it.
struct Position<'a> {
    file: &'a str,
    path: &'a str,
    before: &'a [Word],
    word: &'a Word,
}

pub fn check(facts: &Facts, report: &mut Report) {
    for (file, entries) in &facts.exports {
        for Entry { path, words } in entries {
            let all =
                || (0..words.len()).map(|index| Position { file, path, before: &words[..index], word: &words[index] });
            report.add(all().find_map(|at| at.mistake()).or_else(|| all().find_map(|at| at.surprising_default())));
        }
    }
}

impl Position<'_> {
    fn finding(&self, certainty: Certainty, id: &'static str, cause: String) -> Finding {
        let subject = Subject::new("line", format!("{}:{}", self.file, self.word.line));
        Finding::new(certainty, id, &subject, cause).seen(format!("the line has {}", self.word.written))
    }

    fn edit(&self, advice: &str, old: &str, new: &str) -> Fix {
        Fix::run(format!("{advice}, and run `exportfs -ra`"), sed(self.file, Some(self.word.line), old, new))
    }

    fn mistake(&self) -> Option<Finding> {
        let (path, word, written) = (self.path, self.word, &self.word.written);
        let proved = |id, cause: String, fix: Fix| Some(self.finding(Certainty::Proved, id, cause).fix(fix));
        let host = self.before.last().filter(|before| !before.is_defaults() && !before.written.contains('('));
        if let Some(Word { written: host, .. }) = host.filter(|_| written.starts_with('(')) {
            let cause = format!(
                "the space after {host} gives it the default options, and gives everyone {path} with {written}"
            );
            let fix = self.edit("remove the space", &format!("{host} {written}"), &format!("{host}{written}"));
            return proved("exports-space", cause, fix);
        }
        if written.contains('(') && written.contains(char::is_whitespace) {
            let fix = self.edit("remove the space", written, &written.replace(char::is_whitespace, ""));
            return proved("exports-space", format!("a space within the options of {path} ends them early"), fix);
        }
        let is_known = |option: &str| OPTIONS.split(' ').any(|known| Some(known) == option.split('=').next());
        if let Some(unknown) = word.options().find(|option| !is_known(option)) {
            let correct = |option| if option == unknown { nearest(option, OPTIONS.split(' ')) } else { Some(option) };
            let (old, new) = (Vec::from_iter(word.options()), Vec::from_iter(word.options().filter_map(correct)));
            let fix = self.edit("correct or remove it", written, &written.replace(&old.join(","), &new.join(",")));
            return proved(
                "exports-option",
                format!("exportfs has no option {unknown}, so it does not export {path}"),
                fix,
            );
        }
        let cause = format!("these options follow no host, so everyone may mount {path}");
        let fix = Fix::advice("put a host or a subnet before the bracket, or `*` if you mean everyone");
        proved("exports-everyone", cause, fix).filter(|_| written.starts_with('('))
    }

    /// What applies only because no option was written, and is often not intended.
    fn surprising_default(&self) -> Option<Finding> {
        let (path, word, client) =
            (self.path, self.word, Some(self.word.client()).filter(|_| !self.word.is_defaults())?);
        let defaults = self.before.iter().rfind(|other| other.is_defaults()).into_iter().flat_map(Word::options);
        let options: Vec<&str> = defaults.chain(word.options()).collect();
        let has_any = |wanted: &[&str]| options.iter().any(|option| wanted.contains(option));
        let add = |advice: &str, option: &str| {
            let options = Vec::from_iter(word.options().chain([option])).join(",");
            self.edit(advice, &word.written, &format!("{client}({options})"))
        };
        if !has_any(&["ro", "rw"]) {
            let cause = format!("{client} gets {path} read-only, since neither `ro` nor `rw` is written");
            let finding = self
                .finding(Certainty::Suspected, "nfs-read-only", cause)
                .fix(add("if that is intended, say so", "ro"));
            return Some(
                finding.fix(add("allow writing", "rw").loosens("those clients can change the export's files")),
            );
        }
        (has_any(&["rw"]) && !has_any(&["root_squash", "no_root_squash", "all_squash"])).then(|| {
            let cause = format!(
                "root on {client} is squashed by default, so it cannot create directories in {path} or change owners"
            );
            self.finding(Certainty::Suspected, "nfs-root-squashed", cause)
                .fix(add("if that is intended, say so, give the directory to the clients' user", "root_squash"))
                .fix(add("turn root squashing off", "no_root_squash").loosens(COST_OF_ROOT))
        })
    }
}
