//! conda-forge packages: where they are, and what is in them.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use rattler_conda_types::{Channel, ChannelConfig};
use rattler_package_streaming::{read, seek};

use crate::assemble::SourceFiles;
use crate::catalog::Package;
use crate::content::Content;
use crate::download::Download;
use crate::{Error, Result};

impl Package {
    /// From conda-forge, or from the copy of that channel at `KUBEWRIGHT_CONDA_MIRROR`.
    pub fn download(&self) -> Download {
        let channel =
            std::env::var("KUBEWRIGHT_CONDA_MIRROR").ok().filter(|url| !url.is_empty()).unwrap_or_else(|| {
                let defaults = ChannelConfig::default_with_root_dir("/".into());
                Channel::from_name("conda-forge", &defaults).base_url.to_string()
            });
        let url = format!("{}/{}/{}", channel.trim_end_matches('/'), self.platform, self.file);
        Download { url, size: Some(self.size), sha256: self.sha256 }
    }

    /// Unpacks the downloaded `archive`. Programs land in `into/bin`.
    pub fn unpack(&self, archive: &Path, into: &Path) -> Result<()> {
        let file = BufReader::new(File::open(archive).map_err(Error::io("open", archive))?);
        let unpacked = if self.file.ends_with(".conda") {
            seek::stream_conda_content(file).map_err(|error| Error::unusable(&self.file, error))?.unpack(into)
        } else {
            read::stream_tar_bz2(file).unpack(into)
        };
        unpacked.map_err(Error::io("unpack a package into", into))
    }
}

/// The programs of a package set's packages, unpacked into `scratch`.
pub fn source_files(packages: &[&Package], archives: &[PathBuf], scratch: &Path) -> Result<SourceFiles> {
    packages.iter().zip(archives).try_for_each(|(package, archive)| package.unpack(archive, scratch))?;
    let files = ["bin", "lib/cni"].into_iter().flat_map(|dir| std::fs::read_dir(scratch.join(dir))).flatten().flatten();
    let programs =
        files.map(|file| Ok((file.file_name().to_string_lossy().into_owned(), Content::open(&file.path())?)));
    let coredns = packages.iter().find(|package| package.name == "coredns").expect("a package set has CoreDNS").version;
    Ok(SourceFiles {
        programs: programs.collect::<Result<_>>()?,
        images: Vec::new(),
        coredns,
        versions: Default::default(),
    })
}
