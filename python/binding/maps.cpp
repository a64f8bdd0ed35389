#include "maps.h"

#include "arrays.h"
#include "tensor/device_state.h"

namespace roost::python {

Maps to_maps(nb::handle value, const ValueInfo& declared) {
  const nb::tuple request =
      nb::make_tuple(value, declared.sequence, to_numpy_dtype(declared.key_dtype.value()),
                     to_numpy_dtype(declared.dtype));
  const nb::object arrays = call_helper("keys_and_values", request);
  return {keep_tensor(arrays[0], host_device()), keep_tensor(arrays[1], host_device())};
}

nb::object to_dicts(const Maps& maps) {
  const nb::list keys(to_numpy(maps.keys).attr("tolist")());
  const nb::list values(to_numpy(maps.values).attr("tolist")());
  const auto zipped = [&](const nb::list& row) {
    nb::dict map;
    for (std::size_t i = 0; i < keys.size(); ++i) map[keys[i]] = row[i];
    return map;
  };
  if (maps.values.shape().size() == 1) return zipped(values);
  nb::list rows;
  for (const nb::handle row : values) rows.append(zipped(nb::borrow<nb::list>(row)));
  return rows;
}

}  // namespace roost::python
