# The target `braid_onnx_schema`: protobuf classes for ONNX files, made from the installed schema.
# They get a package of their own, so that they cannot clash with another copy of ONNX in a process.

find_package(Protobuf REQUIRED)
find_file(BRAID_ONNX_PROTO onnx/onnx.proto REQUIRED DOC "ONNX's schema (Debian: libonnx-dev)")

file(READ ${BRAID_ONNX_PROTO} schema)
string(REPLACE "package onnx;" "package braid.onnx_schema;" schema "${schema}")

# Fields that change a model's meaning, but are younger than the schemas that distributions ship.
function(braid_ensure_field message field)
  string(FIND "${schema}" "${field}" position)
  if(position EQUAL -1)
    string(REPLACE "message ${message} {" "message ${message} {\n  ${field}" schema "${schema}")
    set(schema "${schema}" PARENT_SCOPE)
  endif()
endfunction()
braid_ensure_field(FunctionProto "repeated AttributeProto attribute_proto = 11;")
braid_ensure_field(FunctionProto "optional string overload = 13;")
braid_ensure_field(NodeProto "optional string overload = 8;")
braid_ensure_field(GraphProto "repeated StringStringEntryProto metadata_props = 16;")
braid_ensure_field(NodeProto "repeated StringStringEntryProto metadata_props = 9;")
braid_ensure_field(ValueInfoProto "repeated StringStringEntryProto metadata_props = 4;")

set(folder ${PROJECT_BINARY_DIR}/onnx_schema)
file(WRITE ${folder}/latest.txt "${schema}")
file(COPY_FILE ${folder}/latest.txt ${folder}/onnx_schema.proto ONLY_IF_DIFFERENT)
add_custom_command(
  OUTPUT ${folder}/onnx_schema.pb.cc ${folder}/onnx_schema.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:. onnx_schema.proto
  DEPENDS ${folder}/onnx_schema.proto
  WORKING_DIRECTORY ${folder})

add_library(braid_onnx_schema STATIC ${folder}/onnx_schema.pb.cc)
target_include_directories(braid_onnx_schema SYSTEM PUBLIC $<BUILD_INTERFACE:${folder}>)
target_link_libraries(braid_onnx_schema PUBLIC protobuf::libprotobuf-lite)
