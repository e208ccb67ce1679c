//! `format-1.json` is a record of a real task, and `format-1.pub` the key that it was signed with.
//! Every release must verify it. The private key is gone, so neither can ever change.

use serde_json::{Value, json};

use super::new_key;
use crate::evidence::record::{PublicKey, Sealed, Unsound, check_trace};

const RECORD: &str = include_str!("format-1.json");

fn open(text: &str) -> Result<(), Unsound> {
    let key = PublicKey::from_pem(include_str!("format-1.pub")).unwrap();
    let (_, entries) = Sealed::open(text, &key)?;
    assert_eq!(check_trace(&entries).faults, [""; 0]);
    Ok(())
}

fn record() -> Value {
    serde_json::from_str(RECORD).unwrap()
}

fn objection(change: impl FnOnce(&mut Value)) -> String {
    let mut record = record();
    change(&mut record);
    open(&record.to_string()).unwrap_err().to_string()
}

fn entries(record: &mut Value) -> &mut Vec<Value> {
    record["entries"].as_array_mut().unwrap()
}

#[test]
fn a_record_of_format_1_verifies_however_it_is_laid_out() {
    let mut sorted = record();
    sorted.sort_all_objects();
    for text in [
        RECORD.to_owned(),
        sorted.to_string(),
        format!("\u{feff}{}", RECORD.replace('\n', "\r\n")),
        RECORD.replace("\"type\"", r#""\u0074ype""#),
    ] {
        open(&text).unwrap();
    }
}

#[test]
fn no_entry_can_be_moved_dropped_or_repeated() {
    for index in 1..entries(&mut record()).len() {
        let moved = objection(|record| entries(record).swap(index - 1, index));
        assert_eq!(moved, format!("entry {index} was changed or moved"));
        let dropped = objection(|record| drop(entries(record).remove(index)));
        assert!(dropped.contains("were signed"), "{dropped}");
        let repeated = objection(|record| record["entries"][index] = record["entries"][0].clone());
        assert!(repeated.contains("changed or moved"), "{repeated}");
        let shortened = objection(|record| {
            entries(record).truncate(index);
            (record["count"], record["head"]) =
                (index.into(), record["entries"][index - 1]["hash"].clone());
        });
        assert!(shortened.contains("signature is not valid"), "{shortened}");
    }
}

#[test]
fn nothing_can_be_added_or_respelled() {
    let upper = |field: &'static str| {
        objection(|record| record[field] = record[field].as_str().unwrap().to_uppercase().into())
    };
    for (said, expected) in [
        (
            objection(|it| it["note"] = "fine".into()),
            "unknown field `note`",
        ),
        (
            objection(|it| it["entries"][0]["note"] = Value::Null),
            "entry 1 was changed",
        ),
        (
            objection(|it| it["entries"][0] = 1.into()),
            "entry 1 was changed",
        ),
        (
            objection(|it| it["count"] = it["count"].as_f64().into()),
            "floating point",
        ),
        (
            objection(|it| it["format"] = "effectgate-record/2".into()),
            "its format is",
        ),
        (objection(|it| *it = json!([])), "names no format"),
        (upper("signature"), "signature is not valid"),
        (upper("head"), "signature is not valid"),
        (upper("key"), "it names the key"),
    ] {
        assert!(said.contains(expected), "{said}");
    }
    for twice in [r#""type": "task","#, r#""format": "effectgate-record/1","#] {
        let said = open(&RECORD.replacen(twice, &twice.repeat(2), 1)).unwrap_err();
        assert!(said.to_string().contains("appears twice"), "{said}");
    }
}

#[test]
fn a_chain_that_someone_else_rebuilt_fails() {
    let mut altered = record();
    altered["entries"][0]["outcome"] = "no_writes".into();
    let forged = json!(Sealed::sign(entries(&mut altered).drain(..), &new_key()));
    let with = |fields: &[&str]| {
        objection(|record| fields.iter().for_each(|it| record[it] = forged[it].clone()))
    };
    assert!(with(&["entries"]).contains("not those that were signed"));
    assert!(with(&["entries", "head"]).contains("signature is not valid"));
    assert!(with(&["entries", "head", "signature"]).contains("signature is not valid"));
    assert!(with(&["entries", "head", "signature", "key"]).contains("it names the key"));
}

#[test]
fn a_changed_byte_passes_only_if_it_carries_no_meaning() {
    const LIKELY: &[u8] = b"0123456789abcdefABZ \n\"\\,:.-{}[]";
    let (mut random, original) = (fastrand::Rng::with_seed(6), record());
    let compact = original.to_string();
    let mut still_json = 0;
    for _ in 0..600 {
        let mut bytes = compact.clone().into_bytes();
        let (at, byte) = (random.usize(..bytes.len()), *random.choice(LIKELY).unwrap());
        match random.u8(..3) {
            0 => bytes[at] = byte,
            1 => bytes.insert(at, byte),
            _ => drop(bytes.remove(at)),
        }
        let text = String::from_utf8_lossy(&bytes);
        let meaning = serde_json::from_str::<Value>(&text).ok();
        still_json += usize::from(meaning.is_some());
        assert_eq!(
            open(&text).is_ok(),
            meaning.as_ref() == Some(&original),
            "byte {at}"
        );
    }
    assert!(still_json > 300, "{still_json}");
}
