//! Catalogs as people save them, and the limits on files.

use mcpmend::internal::config::{FlawKind, MAX_FILE_BYTES, McpJson};
use mcpmend::launch::{Catalog, CatalogError, MAX_ROWS, Row};
use serde_json::json;

#[test]
fn a_catalog_reads_the_same_however_it_was_saved() {
    let clean =
        "{\"servers\": [\n{\"name\": \"dé\", \"config\": {\"command\": \"x\"}, \"all_agents\": true}\n]}\n";
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let forms = [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes),
        format!("// ours\n{}", clean.replace("true}", "true, /* so far */},")).into(),
        clean.replace("all_agents", "allAgents").replace("\"servers\"", "\"version\": 1, \"Servers\"").into(),
        r#"{"mcpServers": {"dé": {"command": "x"}}}"#.into(),
    ];
    for form in forms {
        assert_eq!(
            Catalog::parse(&form),
            Ok(Catalog::from_iter([Row::for_all("dé", json!({ "command": "x" }))]))
        );
    }
}

#[test]
fn a_bad_catalog_is_refused_with_the_cause_and_none_of_its_values() {
    let cases: [(&[u8], _); 9] = [
        (b"{\"servers\": [\n{\"name\": \"a-secret", "line 2"),
        (b"", "\"servers\" list"),
        (b"{\"servers\": {}}", "\"servers\" list"),
        (b"{\"version\": 2, \"servers\": []}", "upgrade"),
        (b"{\"servers\": [{\"name\": \"a\", \"ownr\": \"a-secret\"}]}", "server 1: unknown key \"ownr\""),
        (b"{\"servers\": [{\"name\": \"a\", \"all_agents\": \"a-secret\"}]}", "true or false"),
        (b"{\"servers\": [{\"config\": {}}]}", "needs a \"name\""),
        (b"{\0}\0", "line 1 is neither UTF-8 nor UTF-16 with a byte order mark"),
        (b"{\n\"caf\xe9\": 1}", "line 2 is neither UTF-8 nor UTF-16"),
    ];
    for (bytes, cause) in cases {
        let message = Catalog::parse(bytes).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
    }
}

#[test]
fn files_past_the_limits_on_size_and_nesting_are_refused() {
    let rows = |count| json!({ "servers": vec![json!({ "name": "a" }); count] }).to_string();
    assert_eq!(Catalog::parse(rows(MAX_ROWS).as_bytes()).unwrap().servers.len(), MAX_ROWS);
    assert_eq!(Catalog::parse(rows(MAX_ROWS + 1).as_bytes()), Err(CatalogError::TooLarge));

    let (huge, deep) = (vec![b' '; MAX_FILE_BYTES + 1], vec![b'['; 1 << 20]);
    assert_eq!(
        (Catalog::parse(&huge), McpJson::parse(&huge).err().unwrap().kind),
        (Err(CatalogError::TooLarge), FlawKind::TooLarge)
    );
    assert!(Catalog::parse(&deep).unwrap_err().to_string().contains("nesting"));
    assert!(McpJson::parse(&deep).err().unwrap().to_string().contains("recursion limit"));
}
