//! The manual's links.

use std::fs;
use std::path::{Path, PathBuf};

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    fs::read_to_string(page).unwrap().lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_readme_links_every_page() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = Vec::from_iter(fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path()));
    let readme = fs::read_to_string(root.join("README.md")).unwrap();
    let is_listed =
        |page: &PathBuf| readme.contains(&format!("(docs/{}", page.file_name().unwrap().display()));
    let mut broken =
        Vec::from_iter(docs.iter().filter(|page| !is_listed(page)).map(|page| format!("{page:?}")));

    for page in docs.into_iter().chain(["README.md", "CHANGELOG.md"].map(|name| root.join(name))) {
        let text = fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor)) {
                broken.push(format!("{link} in {page:?}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
