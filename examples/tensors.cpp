// Reads the tensors that Python published with space.tensors(NAME, ...), and copies none of them.
// docs/formats.md has the layout. Usage: tensors NAME
#include <cJSON.h>
#include <iostream>
#include <numeric>
#include <shmsync.hpp>

using namespace std::chrono_literals;
using Json = std::unique_ptr<cJSON, decltype(&cJSON_Delete)>;

static Json parse(std::string_view text)
{
    return {cJSON_ParseWithLength(text.data(), text.size()), cJSON_Delete};
}

static size_t number(const cJSON *object, const char *name)
{
    const cJSON *field = cJSON_GetObjectItem(object, name);
    if (!cJSON_IsNumber(field))
        throw std::runtime_error("this buffer does not hold tensors");
    return static_cast<size_t>(field->valuedouble);
}

static void describe(const cJSON *tensor, std::string_view memory)
{
    std::string_view bytes = memory.substr(number(tensor, "offset"), number(tensor, "size"));
    std::string_view dtype = cJSON_GetStringValue(cJSON_GetObjectItem(tensor, "dtype"));
    const cJSON *extent = nullptr;

    std::cout << tensor->string << ": " << dtype;
    cJSON_ArrayForEach(extent, cJSON_GetObjectItem(tensor, "shape"))
        std::cout << '[' << static_cast<size_t>(extent->valuedouble) << ']';
    if (dtype == "float32") {
        const auto *values = reinterpret_cast<const float *>(bytes.data());
        std::cout << ", sum "
                  << std::accumulate(values, values + bytes.size() / sizeof(float), 0.0);
    }
    std::cout << '\n';
}

int main(int argc, char **argv)
try {
    shmsync::Space space;
    shmsync::Buffer buffer(space, argc > 1 ? argv[1] : "weights");
    const shmsync_view &view = buffer.wait(60s);
    std::string_view memory(static_cast<const char *>(view.data), view.size);

    Json head = parse({static_cast<const char *>(view.metadata), view.metadata_size});
    if (number(head.get(), "tensors") != 1)
        throw std::runtime_error("these tensors are in a newer format");
    Json index = parse(memory.substr(number(head.get(), "index")));

    const cJSON *tensor = nullptr;
    cJSON_ArrayForEach(tensor, index.get())
        describe(tensor, memory);
    return 0;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
