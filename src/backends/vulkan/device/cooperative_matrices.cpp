#include "backends/vulkan/device/cooperative_matrices.h"

#include <glslang/build_info.h>

#include <algorithm>

#if defined(VK_KHR_cooperative_matrix) && GLSLANG_VERSION_MAJOR >= 13
#define ROOST_KHR_MATRICES
#endif

namespace roost::vulkan {
namespace {

// Both extensions number these alike.
constexpr int kFloat16 = VK_COMPONENT_TYPE_FLOAT16_NV;
constexpr int kFloat32 = VK_COMPONENT_TYPE_FLOAT32_NV;
constexpr int kSubgroupScope = VK_SCOPE_SUBGROUP_NV;

template <class Form>
int result_type(const Form& form) {
  if constexpr (requires { form.ResultType; }) {
    return form.ResultType;
  } else {
    return form.DType;
  }
}

template <class Query, class Form>
bool has_tile(VkPhysicalDevice device, const Query& query, Form blank) {
  const std::vector<Form> forms =
      list_of([&](auto... list) { query.checked(device, list...); }, blank);
  return std::any_of(forms.begin(), forms.end(), [](const Form& form) {
    return form.MSize == 16 && form.NSize == 16 && form.KSize == 16 && form.AType == kFloat16 &&
           form.BType == kFloat16 && form.CType == kFloat32 && result_type(form) == kFloat32 &&
           form.scope == kSubgroupScope;
  });
}

}  // namespace

Matrices find_matrices(VkPhysicalDevice device,
                       const std::vector<VkExtensionProperties>& extensions) {
#ifdef ROOST_KHR_MATRICES
  if (has_extension(extensions, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) &&
      has_tile(
          device, ROOST_VULKAN_ENTRY(vk(), vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR),
          VkCooperativeMatrixPropertiesKHR{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR})) {
    return Matrices::khr;
  }
#endif
  if (has_extension(extensions, VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME) &&
      has_tile(
          device, ROOST_VULKAN_ENTRY(vk(), vkGetPhysicalDeviceCooperativeMatrixPropertiesNV),
          VkCooperativeMatrixPropertiesNV{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_NV})) {
    return Matrices::nv;
  }
  return Matrices::none;
}

std::optional<MatrixExtension> extension_for(Matrices matrices) {
#ifdef ROOST_KHR_MATRICES
  if (matrices == Matrices::khr) {
    return MatrixExtension{
        VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME,
        {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR, nullptr, VK_TRUE}};
  }
#endif
  if (matrices != Matrices::nv) return std::nullopt;
  return MatrixExtension{
      VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME,
      {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_NV, nullptr, VK_TRUE}};
}

}  // namespace roost::vulkan
