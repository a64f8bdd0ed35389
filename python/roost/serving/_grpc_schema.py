"""The fields of the gRPC messages that Roost reads or writes. protobuf skips all others."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from roost.serving._statistics import STAGES

Field = descriptor_pb2.FieldDescriptorProto

MODEL = {1: "string name", 2: "string version"}
# An enum's names, in the order of their numbers.
ENUMS = {
    "DataType": "TYPE_INVALID TYPE_BOOL TYPE_UINT8 TYPE_UINT16 TYPE_UINT32 TYPE_UINT64 TYPE_INT8 "
    "TYPE_INT16 TYPE_INT32 TYPE_INT64 TYPE_FP16 TYPE_FP32 TYPE_FP64 TYPE_STRING TYPE_BF16",
    "Format": "FORMAT_NONE",
    "ServingStatus": "UNKNOWN SERVING NOT_SERVING",
}
# Each field by its number. "[]" marks one that is repeated.
FIELDS: dict[str, dict[int, str]] = {
    "Empty": {},
    "Model": MODEL,
    "Verdict": {1: "bool yes"},
    "Health": {1: "ServingStatus status"},
    "ServerMetadata": {**MODEL, 3: "string[] extensions"},
    "ModelMetadata": {
        1: "string name",
        2: "string[] versions",
        3: "string platform",
        4: "Tensor[] inputs",
        5: "Tensor[] outputs",
    },
    # Inference. The elements of tensors, which may be long, are not among these fields.
    "Parameter": {1: "string key"},
    "Tensor": {
        1: "string name",
        2: "string datatype",
        3: "int64[] shape",
        4: "Parameter[] parameters",
    },
    "RequestedOutput": {1: "string name", 2: "Parameter[] parameters"},
    "InferRequest": {**MODEL, 3: "string id", 5: "Tensor[] inputs", 6: "RequestedOutput[] outputs"},
    "InferResponse": {**MODEL, 3: "string id", 5: "Tensor[] outputs"},
    "StreamResponse": {1: "string error_message", 2: "InferResponse infer_response"},
    "Contents": {
        1: "bool[] bool_contents",
        2: "int32[] int_contents",
        3: "int64[] int64_contents",
        4: "uint32[] uint_contents",
        5: "uint64[] uint64_contents",
        6: "float[] fp32_contents",
        7: "double[] fp64_contents",
        8: "bytes[] bytes_contents",
    },
    # Triton's extensions, with the names that their JSON has.
    "ConfigResponse": {1: "Config config"},
    "Config": {
        1: "string name",
        2: "string platform",
        4: "int32 max_batch_size",
        5: "ConfigInput[] input",
        6: "ConfigOutput[] output",
        11: "Empty dynamic_batching",
        17: "string backend",
    },
    "ConfigInput": {
        1: "string name",
        2: "DataType data_type",
        3: "Format format",
        4: "int64[] dims",
        8: "bool optional",
    },
    "ConfigOutput": {1: "string name", 2: "DataType data_type", 3: "int64[] dims"},
    "Statistics": {1: "ModelStatistics[] model_stats"},
    "ModelStatistics": {
        **MODEL,
        3: "uint64 last_inference",
        4: "uint64 inference_count",
        5: "uint64 execution_count",
        6: "Stages inference_stats",
        7: "BatchStatistics[] batch_stats",
    },
    "Stages": {
        number: f"Total {stage}"
        for number, stage in enumerate([*STAGES, "cache_hit", "cache_miss"], 1)
    },
    "BatchStatistics": {
        1: "uint64 batch_size",
        2: "Total compute_input",
        3: "Total compute_infer",
        4: "Total compute_output",
    },
    "Total": {1: "uint64 count", 2: "uint64 ns"},
    "IndexRequest": {2: "bool ready"},
    "Index": {1: "IndexEntry[] models"},
    "IndexEntry": {**MODEL, 3: "string state"},
}


def _message_classes() -> dict[str, Any]:
    """In a pool of their own, so that they cannot clash with a client's in the same process."""
    file = descriptor_pb2.FileDescriptorProto(name="roost.proto", syntax="proto3")
    for name, values in ENUMS.items():
        enum = file.enum_type.add(name=name)
        for number, value in enumerate(values.split()):
            enum.value.add(name=value, number=number)
    for name, fields in FIELDS.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            kind, field_name = declaration.replace("[]", "").split()
            field = message.field.add(name=field_name, number=number)
            field.label = Field.LABEL_REPEATED if "[]" in declaration else Field.LABEL_OPTIONAL
            if kind.islower():
                field.type = Field.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type = Field.TYPE_ENUM if kind in ENUMS else Field.TYPE_MESSAGE
                field.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    find = pool.FindMessageTypeByName
    return {name: message_factory.GetMessageClass(find(name)) for name in FIELDS}


MESSAGES = _message_classes()
