//! What a Linux program needs in order to start, and pointing it at private copies of that.

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef};

use crate::Architecture;
use crate::content::Content;

type Result<T> = std::result::Result<T, String>;

const PAGE: u64 = 64 << 10;

#[derive(Debug, PartialEq, Eq)]
pub struct Needs {
    pub architecture: Option<Architecture>,
    /// The loader's path. A static program has none, and nor does a library.
    pub interpreter: Option<String>,
    pub libraries: Vec<String>,
}

struct Parsed<'a> {
    header: &'a FileHeader64<LE>,
    segments: &'a [ProgramHeader64<LE>],
    dynamic: &'a [Dyn64<LE>],
    strings: &'a [u8],
}

fn parse(file: &ReadCache<Content>) -> Result<Parsed<'_>> {
    let header = FileHeader64::<LE>::parse(file).map_err(|_| "it is not a 64-bit Linux program")?;
    let segments = header.program_headers(LE, file).map_err(|error| error.to_string())?;
    let dynamic = segments.iter().find_map(|segment| segment.dynamic(LE, file).ok()?).unwrap_or_default();
    let value = |tag| dynamic.iter().find(|entry| entry.d_tag.get(LE) == tag).map(|entry| entry.d_val.get(LE));
    let strings = match value(elf::DT_STRTAB).zip(value(elf::DT_STRSZ)) {
        None => &[][..],
        Some((address, size)) => segments
            .iter()
            .filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
            .find_map(|segment| {
                let within =
                    address.checked_sub(segment.p_vaddr(LE)).filter(|within| *within < segment.p_filesz(LE))?;
                file.read_bytes_at(segment.p_offset(LE).checked_add(within)?, size).ok()
            })
            .ok_or("its table of names is not in the file")?,
    };
    Ok(Parsed { header, segments, dynamic, strings })
}

pub fn needs(content: &Content) -> Result<Needs> {
    let file = &ReadCache::new(content.clone());
    let Parsed { header, segments, dynamic, strings } = parse(file)?;
    let text =
        |bytes: &[u8]| String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned();
    let needed = dynamic.iter().filter(|entry| entry.d_tag.get(LE) == elf::DT_NEEDED);
    Ok(Needs {
        architecture: match header.e_machine(LE) {
            elf::EM_X86_64 => Some(Architecture::Amd64),
            elf::EM_AARCH64 => Some(Architecture::Arm64),
            _ => None,
        },
        interpreter: segments.iter().find_map(|segment| segment.interpreter(LE, file).ok()?).map(text),
        libraries: needed.filter_map(|entry| strings.get(entry.d_val.get(LE) as usize..)).map(text).collect(),
    })
}

/// Makes a program start through `interpreter` and look for libraries in `library_dir` first.
///
/// Nothing in the file moves, which Go programs rely on. The new names go in a segment added at the
/// end, whose header takes the place of a note's, and the search path takes the place of an
/// existing one or of the debugger's hook. `DT_RPATH` is used because, unlike `DT_RUNPATH`, it also
/// holds for the libraries' own libraries and for plugins.
pub fn relocate(file: &mut Content, interpreter: &str, library_dir: &str) -> Result<()> {
    let before = ReadCache::new(file.clone());
    let parsed = parse(&before)?;
    let (mut segments, mut dynamic) = (parsed.segments.to_vec(), parsed.dynamic.to_vec());
    let segments_at = parsed.header.e_phoff(LE);
    let first = |segments: &[ProgramHeader64<LE>], kind, name: &str| {
        segments.iter().position(|segment| segment.p_type(LE) == kind).ok_or(format!("it has no {name} segment"))
    };
    let dynamic_at = segments[first(&segments, elf::PT_DYNAMIC, "dynamic")?].p_offset(LE);

    let mut added = parsed.strings.to_vec();
    let mut add = |name: &str| {
        let at = added.len() as u64;
        added.extend(name.bytes().chain([0]));
        at
    };
    let (search_path_at, interpreter_at) = (add(library_dir), add(interpreter));
    let size = added.len() as u64;
    let offset = file.size().next_multiple_of(PAGE);
    let ends = segments.iter().map(|segment| segment.p_vaddr(LE) + segment.p_memsz(LE));
    let address = ends.max().unwrap_or_default().next_multiple_of(PAGE);
    let place = |segment: &mut ProgramHeader64<LE>, start: u64| {
        segment.p_offset.set(LE, offset + start);
        segment.p_vaddr.set(LE, address + start);
        segment.p_paddr.set(LE, address + start);
        segment.p_filesz.set(LE, size - start);
        segment.p_memsz.set(LE, size - start);
    };

    let loader = first(&segments, elf::PT_INTERP, "interpreter")?;
    place(&mut segments[loader], interpreter_at);
    let mut spare = segments.remove(first(&segments, elf::PT_NOTE, "note")?);
    spare.p_type.set(LE, elf::PT_LOAD);
    spare.p_flags.set(LE, elf::PF_R | elf::PF_W);
    spare.p_align.set(LE, 4096);
    place(&mut spare, 0);
    // Loadable segments must be listed in the order of their addresses.
    segments.push(spare);

    let mut replace = |candidates: &[_], tag, value| {
        let found = candidates.iter().find_map(|old| dynamic.iter().position(|entry| entry.d_tag.get(LE) == *old));
        let entry = &mut dynamic[found.ok_or("it has no room for a search path")?];
        entry.d_tag.set(LE, tag);
        entry.d_val.set(LE, value);
        Ok::<(), String>(())
    };
    replace(&[elf::DT_STRTAB], elf::DT_STRTAB, address)?;
    replace(&[elf::DT_STRSZ], elf::DT_STRSZ, size)?;
    replace(&[elf::DT_RUNPATH, elf::DT_RPATH, elf::DT_DEBUG], elf::DT_RPATH, search_path_at)?;

    file.patch(segments_at, object::bytes_of_slice(&segments).to_vec());
    file.patch(dynamic_at, object::bytes_of_slice(&dynamic).to_vec());
    file.patch(offset, added);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    #[cfg_attr(not(all(target_os = "linux", target_env = "gnu")), ignore = "needs a program linked against glibc")]
    fn a_relocated_program_runs_on_its_private_loader_and_libraries() {
        let dir = tempfile::tempdir().unwrap();
        let at = |name: &str| dir.path().join(name).to_str().unwrap().to_owned();
        let mut program = Content::open("/bin/cat".as_ref()).unwrap();
        let before = needs(&program).unwrap();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let libc = maps.split_whitespace().find(|word| word.ends_with("/libc.so.6")).unwrap();
        std::fs::copy(libc, at("libc.so.6")).unwrap();
        std::fs::copy(before.interpreter.unwrap(), at("loader")).unwrap();

        relocate(&mut program, &at("loader"), &at("")).unwrap();
        assert_eq!(needs(&program).unwrap().libraries, before.libraries);
        std::fs::write(at("cat.new"), program.bytes().unwrap()).unwrap();
        assert!(Command::new("install").args([at("cat.new"), at("cat")]).status().unwrap().success());

        let mapped =
            String::from_utf8(Command::new(at("cat")).arg("/proc/self/maps").output().unwrap().stdout).unwrap();
        assert!(mapped.contains(&at("loader")) && mapped.contains(&at("libc.so.6")), "{mapped}");
        assert!(!mapped.contains(libc), "{mapped}");
    }

    #[test]
    fn other_files_are_refused() {
        for file in [&b""[..], b"#!/bin/sh\n", b"\x7fELF\x02\x01\x01"] {
            assert!(needs(&file.into()).is_err());
        }
    }
}
