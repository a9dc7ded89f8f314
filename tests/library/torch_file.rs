//! Writes a state dict as `torch.save` does: a ZIP archive of a pickle and each tensor's bytes.

use std::io::Write;
use std::path::Path;

use zip::write::SimpleFileOptions;

fn pickle_string(value: &str) -> Vec<u8> {
    [b"X", &(value.len() as u32).to_le_bytes()[..], value.as_bytes()].concat()
}

fn pickle_integer(value: usize) -> Vec<u8> {
    [b"J", &(value as u32).to_le_bytes()[..]].concat()
}

fn pickle_tuple(items: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    [b"(".to_vec(), items.into_iter().flatten().collect(), b"t".to_vec()].concat()
}

const ORDERED_DICT: &[u8] = b"ccollections\nOrderedDict\n)R";

/// Writes `tensors`, each given as its name, shape and values, to `path`.
pub fn save_state_dict(path: &Path, tensors: impl Iterator<Item = (String, Vec<usize>, Vec<f32>)>) {
    let mut archive = zip::ZipWriter::new(std::io::BufWriter::new(std::fs::File::create(path).unwrap()));
    let mut add_entry = |name: &str, bytes: &[u8]| {
        let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(format!("archive/{name}"), options).unwrap();
        archive.write_all(bytes).unwrap();
    };
    let mut pickle = [b"\x80\x02", ORDERED_DICT, b"("].concat();
    for (key, (name, shape, values)) in tensors.enumerate() {
        add_entry(&format!("data/{key}"), &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>());
        let storage = [
            pickle_string("storage"),
            b"ctorch\nFloatStorage\n".to_vec(),
            pickle_string(&key.to_string()),
            pickle_string("cpu"),
            pickle_integer(values.len()),
        ];
        let strides = (1..=shape.len()).map(|axis| pickle_integer(shape[axis..].iter().product()));
        let arguments = [
            [pickle_tuple(storage), b"Q".to_vec()].concat(),
            pickle_integer(0),
            pickle_tuple(shape.iter().map(|&length| pickle_integer(length))),
            pickle_tuple(strides),
            b"\x89".to_vec(),
            ORDERED_DICT.to_vec(),
        ];
        pickle.extend(
            [
                pickle_string(&name),
                b"ctorch._utils\n_rebuild_tensor_v2\n".to_vec(),
                pickle_tuple(arguments),
                b"R".to_vec(),
            ]
            .concat(),
        );
    }
    pickle.extend([b"u}", &pickle_string("_metadata")[..], ORDERED_DICT, b"sb."].concat());
    add_entry("data.pkl", &pickle);
    add_entry("version", b"3\n");
    archive.finish().unwrap().flush().unwrap();
}
