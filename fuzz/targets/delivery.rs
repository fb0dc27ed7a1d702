//! A file gives the same deliveries however it is buffered or saved, and each is what its line says.
#![no_main]

use std::io::BufReader;

use hopseal_core::{Delivery, Lines};
use hopseal_fuzz::samples::{SCENARIOS, pick};
use hopseal_fuzz::{Edit, edited, read_plainly};

libfuzzer_sys::fuzz_target!(|input: (u8, u8, Vec<Edit>)| {
    let (sample, buffer, edits) = input;
    let file = edited(pick(&SCENARIOS, sample), &edits);
    let read = |file: &[u8], buffer| -> Vec<_> {
        Lines::new(BufReader::with_capacity(buffer, file)).map(Result::unwrap).collect()
    };
    let lines = read(&file, 1 << 16);
    assert_eq!(read(&file, usize::from(buffer) + 1), lines);
    assert_eq!(read(&Vec::from_iter(file.split(|byte| *byte == b'\n')).join(&b" \r\n"[..]), 64), lines);

    for (_, line) in lines {
        let (Ok(delivery), Some(bytes)) = (line.parse(), line.bytes()) else { continue };
        assert_eq!(delivery.to_string().parse::<Delivery>().unwrap(), delivery);
        let (jws, branch) = (delivery.hop().to_string(), delivery.branch());
        if !bytes.contains(&b'{') {
            assert_eq!((jws.as_bytes(), Some(branch)), (bytes.trim_ascii(), delivery.hop().bound_to()));
        } else if let Some(json) = read_plainly(bytes) {
            assert_eq!(json["hop"], jws);
            let own = delivery.hop().bound_to().map(|own| own.as_str());
            assert_eq!(json["branch"].as_str().or(own), Some(branch.as_str()));
        }
    }
});
