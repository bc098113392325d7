//! Descriptions as text.

use pollux_fuzz::{Result, Unstructured, list};

use super::*;
use crate::{Model, Traffic};

#[test]
fn every_key_survives_printing_and_parsing() {
    for text in [
        "",
        "model=cx4lx,vf=1,mtu=9000,net_raw=0,memlock=65536,faults=3,seed=9",
        "rx=a\\,b.pcap,tx=Out\\\\.pcap,delay=0.25",
        "gen=imix,flows=16",
        "gen=1518,release=go",
        "min_inline=18,ports=3,switchdev=1,report=out.txt",
        "faults=1,removal=never",
        "removal=500",
        "clock=7,drift=-12.345,clock_step=800",
        "tap=tap0",
        "peer=1",
        "problem=bond+default-route",
    ] {
        assert_eq!(text.parse::<Spec>().unwrap().to_string(), text);
    }
}

#[test]
fn letter_case_and_spacing_do_not_matter() {
    let spec = Spec::new()
        .model(Model::Cx6Dx)
        .generate(Traffic::Imix)
        .memlock(8 << 20);
    assert_eq!(" Model=CX6dx, GEN = Imix,,memlock=8m,".parse(), Ok(spec));
}

#[test]
fn a_refusal_names_its_cause() {
    for (text, cause) in [
        ("speed=1", "unknown key `speed`; the keys are model,"),
        ("mtu=1500,MTU=1500", "`mtu=` is given twice"),
        ("mtu=67", "from 68 to 9978"),
        ("gen=63", "from 64 to 9996"),
        ("gen=64,flows=0", "from 1 to"),
        ("model=cx3", "cx4, cx4lx"),
        ("rx", "name of a file"),
        ("gen=64,delay=-1", "seconds"),
        ("tap=a/b", "interface name"),
        ("peer=8", "from 0 to 7"),
        ("rx=a,gen=64", "`rx=` and `gen=`"),
        ("tx=a,peer=1", "`tx=` and `peer=`"),
        ("drift=nan", "parts per million"),
        ("drift=100001", "parts per million"),
        ("clock=9223372036854775808", "below 2^63"),
        ("flows=2", "without `gen=`"),
        ("release=go", "without `rx=` or `gen=`"),
        ("delay=1", "without `rx=` or `gen=`"),
    ] {
        let message = text.parse::<Spec>().unwrap_err().to_string();
        assert!(message.contains(cause), "{text}: {message}");
    }
}

fn item(input: &mut Unstructured) -> Result<String> {
    const WORDS: &str =
        "0|1|18|64|9978|18446744073709551615|-|.|e|nan|G|imix|CX4|lx|bond|+|\\|,|=| |\r\n|é";
    let words: Vec<_> = WORDS.split('|').collect();
    let word = |input: &mut Unstructured| match input.ratio(9u8, 10)? {
        true => Ok(input.choose(&words)?.to_string()),
        false => pollux_fuzz::text(input, 4),
    };
    if input.ratio(1u8, 20)? {
        return pollux_fuzz::text(input, 40);
    }
    let (key, first) = (input.choose(keys::KEYS)?, word(input)?);
    Ok(format!("{key}={first}{}", list(input, 1, word)?.concat()))
}

#[test]
fn fuzz_specs() {
    pollux_fuzz::run(5000, |input| {
        match list(input, 3, item)?.join(",").parse::<Spec>() {
            Ok(spec) => assert_eq!(spec.to_string().parse(), Ok(spec)),
            Err(error) => assert!(error.to_string().contains('`')),
        }
        Ok(())
    });
}

#[test]
fn an_output_may_not_be_a_file_in_use_under_any_name() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    std::fs::write(path("in"), crate::wire::capture_header()).unwrap();
    std::fs::hard_link(path("in"), path("link")).unwrap();
    let check = |first, second| {
        let specs = [
            Spec::new().rx(path("in")).tx(path(first)),
            Spec::new().tx(path(second)),
        ];
        check_files(&specs).map_err(|error| error.to_string())
    };
    assert_eq!(check("a", "b"), Ok(()));
    let refusal = |second| check("a", second).unwrap_err();
    assert!(refusal("link").contains("same file as an `rx=`"));
    assert!(refusal("./a").contains("same file as another `tx=`"));
    assert!(check_files(&[Spec::new().rx(path("in")).report(path("link"))]).is_err());
}
