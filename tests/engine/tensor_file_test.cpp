#include <braid/engine/tensor_file.h>

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "support/errors.h"
#include "support/folder.h"
#include "support/tensor_proto.h"

namespace braid {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using testing::fails_with;

std::string with_length(const std::string& text, int bytes) {
  std::string length;
  for (int i = 0; i < bytes; ++i) length += static_cast<char>(text.size() >> (8 * i));
  return length + text;
}

std::string npy(const std::string& descr, const std::string& shape, const std::string& data,
                const std::string& fortran = "False", char version = 1) {
  const std::string header =
      "{'descr': " + descr + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY"s + version + '\0' + with_length(header, version == 1 ? 2 : 4) + data;
}

class TensorFile : public ::testing::Test {
 protected:
  StoredTensor read(const std::string& file, const std::string& bytes, const char* name = "") {
    return read_tensor(folder.write(file, bytes), name);
  }

  testing::Folder folder;
};

TEST_F(TensorFile, WritesTheBytesThatNumPyWrites) {
  write_npy(folder / "a.npy", Array::from_integers({DType::Int16, {2}}, {1, -2}));
  EXPECT_EQ(folder.read("a.npy"),
            "\x93NUMPY\1\0v\0{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }"s +
                std::string(60, ' ') + "\n\1\0\xfe\xff"s);
}

TEST_F(TensorFile, ReadsBackEveryTypeAndWidensBFloat16) {
  for (int index = 0; index <= static_cast<int>(DType::Float64); ++index) {
    for (const Shape& shape : {Shape{}, Shape{0, 2}, Shape{3}, Shape{2, 1, 4}}) {
      const Array array = Array::random({static_cast<DType>(index), shape}, 1, -9, 9);
      write_npy(folder / "a.npy", array);
      const bool widens = array.dtype() == DType::BFloat16;
      EXPECT_TRUE(read_tensor(folder / "a.npy").value ==
                  (widens ? array.converted(DType::Float32) : array))
          << to_string(array.type());
    }
  }
}

TEST_F(TensorFile, ReadsNpyInAnyOrderAndVersion) {
  for (const char version : {'\1', '\2', '\3'}) {
    const std::string file = npy("'>i2'", "(2, 3)", "\0\1\0\4\0\2\0\5\0\3\1\0"s, "True", version);
    EXPECT_TRUE(read("a.NPY", file).value ==
                Array::from_integers({DType::Int16, {2, 3}}, {1, 2, 3, 4, 5, 256}));
  }
  EXPECT_THAT(
      read("a.npy", npy("'|u1'", "(2L, 2L, 2L)", "\1\2\3\4\5\6\7\10", "True")).value.to_integers(),
      ElementsAre(1, 5, 3, 7, 2, 6, 4, 8));
  EXPECT_THAT(read("a.npy", npy("\"|b1\"", "(2,)", "\0\7"s)).value.to_integers(),
              ElementsAre(0, 1));
}

TEST_F(TensorFile, RefusesBadNpyWithTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "does not start"},
      {"\x93NUMPY\1\0\xff\0{"s, "cut short"},
      {npy("'<f4'", "(1,)", "1234", "False", 4), "version 4"},
      {npy("'<f4'", "(2,)", "1234"), "cut short"},
      {npy("'<f4'", "(1,)", "12345"), "1 bytes follow"},
      {npy("'<f4'", "(1099511627776,)", ""), "cut short"},
      {npy("'<f4'", "(1152921504606846976,)", ""), "2^48"},
      {npy("'<f4'", "(-1,)", ""), "negative"},
      {npy("'<f4'", "(a,)", ""), "shape"},
      {npy("'<f4'", "()", "1234", "1"), "fortran_order"},
      {npy("'|O'", "()", ""), "'|O'"},
      {npy("'<V2'", "()", "12"), "bfloat16"},
      {npy("[('a', '<f4')]", "()", "1234"), "records"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { return read("a.npy", entry.first); }, fails_with("a.npy: ", entry.second));
  }
  EXPECT_THAT([&] { return read("a.txt", "1"); }, fails_with("a.txt", ".safetensors"));
  EXPECT_THAT([&] { return read_tensor(folder / "b.npy"); }, fails_with("b.npy", "No such file"));
  EXPECT_THAT([&] { return read_tensor(folder.path()); }, fails_with("a folder"));
}

TEST_F(TensorFile, ReadsSafetensorsByName) {
  const std::string a = R"("a": {"dtype": "BF16", "shape": [1], "data_offsets": [2, 4]})";
  const std::string b = R"("b": {"dtype": "I8", "shape": [2, 1], "data_offsets": [0, 2]})";
  const auto file = [](const std::string& entries) {
    return with_length("{" + entries + R"(, "__metadata__": {"k": "v"}}  )", 8) + "\1\xff\xc0\x3f";
  };
  EXPECT_TRUE(read("t.safetensors", file(a + "," + b), "a").value ==
              Array::from_doubles({DType::BFloat16, {1}}, {1.5}));
  EXPECT_THAT(read("t.safetensors", file(a + "," + b), "b").value.to_integers(),
              ElementsAre(1, -1));
  EXPECT_EQ(read("t.safetensors", file(b), "any").name, "b");

  const std::vector<std::pair<std::string, std::string>> cases = {
      {a + "," + b, "no tensor named 'c'; it has 'a', 'b'"},
      {a + "," + a, "two tensors named \"a\""},
      {R"("c": {"dtype": "I8", "shape": [3], "data_offsets": [0, 2]})", "needs 3 bytes"},
      {R"("c": {"dtype": "I8", "shape": [3], "data_offsets": [2, 5]})", "cut short"},
      {R"("c": {"dtype": "I8", "shape": [1.5], "data_offsets": [0, 1]})", "list of sizes"},
      {R"("c": {"dtype": "F8_E4M3", "shape": [], "data_offsets": [0, 1]})", "F8_E4M3"},
      {R"("c": 1)", "malformed"},
      {R"("c": )" + std::string(100000, '['), "nested"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { return read("t.safetensors", file(entry.first), "c"); },
                fails_with("t.safetensors: ", entry.second));
  }
}

TEST_F(TensorFile, ReadsTensorProtos) {
  const Array array = Array::random({DType::Float32, {2, 100}}, 1);
  const StoredTensor tensor = read("t.pb", testing::tensor_proto(array, "x"));
  EXPECT_EQ(tensor.name, "x");
  EXPECT_TRUE(tensor.value == array);
  EXPECT_THAT([&] { return read("t.pb", testing::tensor_proto(array).substr(0, 20)); },
              fails_with("t.pb"));
}

TEST_F(TensorFile, APipeOrALinkToAnOpenFileIsWrittenToAndNotReplaced) {
  const Array array({DType::Int8, {2}});
  write_npy(folder / "a.npy", array);
  const std::string expected = folder.read("a.npy");

  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const int pipe = open((folder / "pipe").c_str(), O_RDONLY | O_NONBLOCK);
  write_npy(folder / "pipe", array);
  std::string piped(expected.size(), '\0');
  EXPECT_EQ(::read(pipe, piped.data(), piped.size()), std::ssize(piped));
  close(pipe);
  EXPECT_EQ(piped, expected);
  EXPECT_TRUE(is_fifo(folder / "pipe"));

  // As /dev/stdout is, when a shell has redirected it.
  const int file = open(folder.write("redirected", "").c_str(), O_WRONLY);
  std::filesystem::create_symlink("/proc/self/fd/" + std::to_string(file), folder / "link");
  write_npy(folder / "link", array);
  close(file);
  EXPECT_EQ(folder.read("redirected"), expected);
}

TEST_F(TensorFile, AReplacedFileKeepsItsPermissionsAndALinksTargetIsLeftAlone) {
  using std::filesystem::perms;
  const Array array({DType::Int8, {2}});
  for (const perms wanted : {perms::owner_read, perms::owner_all | perms::group_write}) {
    const std::filesystem::path file = folder / "a.npy";
    write_npy(file, array);
    permissions(file, wanted);
    write_npy(file, array);
    EXPECT_EQ(status(file).permissions(), wanted);
  }

  create_symlink(folder.write("target", "earlier"), folder / "link.npy");
  write_npy(folder / "link.npy", array);
  EXPECT_TRUE(read_tensor(folder / "link.npy").value == array);
  EXPECT_EQ(folder.read("target"), "earlier");
}

TEST_F(TensorFile, AReplacedFileKeepsItsOwnerAndGroup) {
  const std::filesystem::path file = folder.write("a.npy", "earlier");
  if (chown(file.c_str(), 1234, 5678) != 0) GTEST_SKIP() << "only root may give a file away";
  write_npy(file, Array({DType::Int8, {2}}));
  struct stat later {};
  ASSERT_EQ(stat(file.c_str(), &later), 0);
  EXPECT_EQ(later.st_uid, 1234);
  EXPECT_EQ(later.st_gid, 5678);
}

TEST_F(TensorFile, AFailedWriteLeavesTheEarlierFileWhole) {
  folder.write("a.npy", "earlier");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  std::string message;
  try {
    write_npy(folder / "a.npy", Array({DType::Float32, {10000}}));
  } catch (const RunError& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(message, ::testing::HasSubstr("a.npy: File too large"));
  EXPECT_EQ(folder.read("a.npy"), "earlier");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace braid
