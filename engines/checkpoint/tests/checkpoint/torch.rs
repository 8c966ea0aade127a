//! Files from `torch.save`. `tools/make_torch_fixtures.py` wrote the fixtures.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tempfile::tempdir;
use titan_checkpoint::{
    ByteRange, Encoding, Locator, Matrix, Source, Tensor, Tensors, WeightReader, is_torch,
    torch_file_in,
};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::allocation::largest_during;
use crate::support::*;

type Entries = Vec<(String, Vec<u8>)>;

/// The entries of `views.pt`, without their folder. The pickle is the first.
fn entries() -> Entries {
    let mut zip = ZipArchive::new(File::open(fixture("torch/views.pt")).unwrap()).unwrap();
    let count = zip.len();
    let read = |index| {
        let (mut entry, mut bytes) = (zip.by_index(index).unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        (entry.name().unwrap().strip_prefix("views/").unwrap().to_owned(), bytes)
    };
    (0..count).map(read).collect()
}

fn add(zip: &mut ZipWriter<impl Write + Seek>, entries: &Entries) {
    for (name, bytes) in entries {
        zip.start_file(format!("any/folder/{name}"), SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
}

fn zipped(entries: &Entries) -> Vec<u8> {
    let mut zip = ZipWriter::new(io::Cursor::new(Vec::new()));
    add(&mut zip, entries);
    zip.finish().unwrap().into_inner()
}

fn bytes_of(tensors: &Tensors, tensor: &Tensor) -> Vec<u8> {
    let reader = WeightReader::open(&[Source::File(tensors.files[0].clone())], false).unwrap();
    reader.read_tensor(tensor).unwrap()
}

/// Reads a tensor as a model reads a view.
fn floats_of(tensors: &Tensors, name: &str) -> Vec<f32> {
    let tensor = tensors.get(name).unwrap();
    let (float, count) = (tensor.float().unwrap(), tensor.shape.iter().product::<usize>());
    let whole = ByteRange { file: 1, offset: 0, len: (count * float.bytes()) as u64 };
    let sources = [Source::File(tensors.files[0].clone()), Source::View(tensor.clone())];
    let matrix = Matrix::new(&tensor.shape, Encoding::Float(float), whole);
    WeightReader::open(&sources, false).unwrap().read_floats(&matrix).unwrap()
}

#[track_caller]
fn assert_as_torch_has_them(tensors: &Tensors) {
    let read = |(name, tensor): (&str, &Tensor)| {
        (name.to_owned(), (tensor.dtype, tensor.shape.clone(), bytes_of(tensors, tensor)))
    };
    let found: Stored = tensors.iter().map(read).collect();
    assert_eq!(found, load(&fixture("torch/expected.safetensors")));
}

#[test]
fn views_and_types_read_as_torch_has_them_and_nothing_is_executed() {
    for name in ["torch/views.pt", "torch/wrapped.pt"] {
        let tensors = Tensors::open_torch(&fixture(name)).unwrap();
        assert_as_torch_has_them(&tensors);
        assert!(!Path::new("the-pickle-was-executed").exists());

        let strided = tensors.iter().filter(|(_, tensor)| tensor.strides.is_some());
        let mut strided: Vec<_> = strided.map(|(name, _)| name).collect();
        strided.sort();
        assert_eq!(strided, ["bf16", "expanded", "permuted", "stepped", "transposed"]);

        let floats = |name| floats_of(&tensors, name);
        let (exact, rounded) = (floats("transposed"), floats("bf16"));
        assert!(exact.iter().zip(rounded).all(|(a, b)| (a - b).abs() <= a.abs() / 256.0));
        let doubles = bytes_of(&tensors, tensors.get("f64").unwrap());
        let doubles = doubles.as_chunks().0.iter().map(|&it| f64::from_le_bytes(it) as f32);
        assert_eq!(doubles.collect::<Vec<_>>(), floats("plain")[..6]);
        assert_fails(tensors.get("hostile"), &[name, "has no tensor `hostile`"]);

        let shape = tensors.get("i64").unwrap().shape.clone();
        let config = titan_checkpoint::read_json(&tiny().join("config.json")).unwrap();
        assert_fails(Locator { tensors, config }.floats("i64", &shape), &[name, "I64"]);
    }
}

#[test]
fn tensors_with_attributes_are_read_as_any_other() {
    assert_as_torch_has_them(&Tensors::open_torch(&fixture("torch/attributes.pt")).unwrap());
}

/// Leaves holes for long runs of zeros.
struct Sparse(File);

static ZEROS: [u8; 1 << 20] = [0; 1 << 20];

impl Write for Sparse {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match std::ptr::eq(bytes, &ZEROS[..]) {
            true => self.seek(SeekFrom::Current(ZEROS.len() as i64)).map(|_| ZEROS.len()),
            false => self.0.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Seek for Sparse {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

#[test]
fn a_file_over_4_gib_loads() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("large.pt");
    let mut entries = entries();
    let first = entries.iter().position(|(name, _)| name == "data/0").unwrap();
    let later = entries.split_off(first + 1);
    let (_, storage) = entries.pop().unwrap();

    // One storage is itself over 4 GiB, and all the others lie beyond it.
    let mut zip = ZipWriter::new(Sparse(File::create(&path).unwrap()));
    add(&mut zip, &entries);
    zip.start_file("any/folder/data/0", SimpleFileOptions::default().large_file(true)).unwrap();
    zip.write_all(&storage).unwrap();
    (0..4100).for_each(|_| zip.write_all(&ZEROS).unwrap());
    add(&mut zip, &later);
    zip.finish().unwrap();

    let tensors = Tensors::open_torch(&path).unwrap();
    assert!(tensors.get("bf16").unwrap().range.offset > 1 << 32);
    assert_as_torch_has_them(&tensors);
}

#[test]
fn bad_files_are_explained() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("bad.pt");
    let refuses = |bytes: &[u8], phrase| {
        fs::write(&path, bytes).unwrap();
        assert_fails(Tensors::open_torch(&path), &["bad.pt", phrase]);
    };
    let with = |name: &str, bytes: Option<&[u8]>| {
        let mut entries = entries();
        entries.retain(|entry| entry.0 != name);
        entries.extend(bytes.map(|bytes| (name.to_owned(), bytes.to_vec())));
        zipped(&entries)
    };
    let whole = zipped(&entries());
    refuses(b"", "not a file from torch.save");
    refuses(b"version https://git-lfs", "Git LFS pointer");
    refuses(b"\x80\x02\x8a\x0a", "before torch 1.6");
    refuses(&whole[..whole.len() / 2], "truncated");
    refuses(&with("data.pkl", None), "without data.pkl");
    refuses(&with("byteorder", Some(b"big")), "not little-endian");
    refuses(&with("data/0", None), "tensor \"plain\": it has no entry \"data/0\"");
    refuses(&with("data/0", Some(&[0; 479])), "past the end of its storage");

    let pickle = |bytes: &[u8]| with("data.pkl", Some(bytes));
    refuses(&pickle(b"\x80\x02]."), "no dict of tensors");
    refuses(&pickle(b"\x80\x02}."), "holds no tensors");
    refuses(&pickle(b"\x80\x02X\xff\xff\xff\xff"), "at byte 2: it ends early");
    refuses(&pickle(b"\x80\x02i"), "opcode 0x69");
    // A list that holds itself, tuples nested half a million deep, and no end at all.
    refuses(&pickle(b"\x80\x02]q\x00h\x00a."), "no dict of tensors");
    refuses(&pickle(&[&b")"[..], &[0x85; 500_000], b"."].concat()), "no dict of tensors");
    refuses(&pickle(&[b'('; 2 << 20]), "more than 1048576 opcodes");
    // One float, expanded to 2^31 - 1.
    let expanded = b"}U\x01xctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\n\
        FloatStorage\nU\x010U\x06cuda:3K\x01tQK\x00J\xff\xff\xff\x7f\x85K\x00\x85tRs.";
    refuses(&pickle(expanded), "larger than the file");
}

#[test]
fn a_damaged_file_is_refused_or_is_sound() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("damaged.pt");
    let (original, file) =
        (fs::read(fixture("torch/views.pt")).unwrap(), File::create(&path).unwrap());
    let pickle_len = entries()[0].1.len();
    let mut rng = ChaCha8Rng::seed_from_u64(7);
    let mut refusals = 0;
    for round in 0..4000 {
        let mut bytes = original.clone();
        // In turn: the pickle, which comes first; the ZIP's directory, which comes last.
        let places = [0..pickle_len + 64, bytes.len() - 1000..bytes.len()][round % 2].clone();
        for _ in 0..rng.random_range(1..4) {
            let at = rng.random_range(places.clone());
            bytes[at] = [rng.random(), 0, 0xff, bytes[at].wrapping_add(1)][rng.random_range(0..4)];
        }
        file.write_all_at(&bytes, 0).unwrap();

        let (is_refused, largest) = largest_during(|| {
            let Ok(tensors) = Tensors::open_torch(&path) else { return true };
            for (_, tensor) in tensors.iter() {
                let bits = tensor.shape.iter().product::<usize>() * tensor.dtype.bitsize();
                assert_eq!(bytes_of(&tensors, tensor).len(), bits / 8);
            }
            false
        });
        assert!(largest < 2 << 20, "allocated {largest} bytes");
        refusals += usize::from(is_refused);
    }
    assert!((1000..4000).contains(&refusals), "{refusals} refusals");
}

#[test]
fn torch_files_are_known_by_name_or_contents() {
    let dir = tempdir().unwrap();
    assert_eq!(torch_file_in(dir.path()).unwrap(), None);
    for name in ["model.bin", "._a.PT", "a.PT"] {
        fs::copy(fixture("torch/views.pt"), dir.path().join(name)).unwrap();
        assert!(is_torch(&dir.path().join(name)));
    }
    assert!(!is_torch(&tiny().join(WEIGHTS)) && !is_torch(dir.path()));
    assert_eq!(torch_file_in(dir.path()).unwrap(), Some(dir.path().join("a.PT")));
    fs::write(dir.path().join("b.pth"), "").unwrap();
    assert_fails(torch_file_in(dir.path()), &["several models", "a.PT, b.pth"]);
}
