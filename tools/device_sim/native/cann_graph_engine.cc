// The little of GE's classes that MindSpore touches when it looks an operator up. GE itself is not simulated.
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <string>

namespace ge {

struct AscendString {
  AscendString(const char *characters);
  const char *GetString() const;
  bool operator<(const AscendString &other) const;
  std::shared_ptr<std::string> text;
};

AscendString::AscendString(const char *characters) : text(std::make_shared<std::string>(characters ? characters : "")) {}
const char *AscendString::GetString() const { return text ? text->c_str() : ""; }
bool AscendString::operator<(const AscendString &other) const { return strcmp(GetString(), other.GetString()) < 0; }

struct Operator {
  virtual ~Operator() = default;
  std::shared_ptr<int> implementation;
};

struct OperatorFactory {
  static Operator CreateOperator(const char *name, const char *type);
  static Operator CreateOperator(const std::string &name, const std::string &type);
  static bool IsExistOp(const char *type);
  static bool IsExistOp(const std::string &type);
};

Operator OperatorFactory::CreateOperator(const char *, const char *) { return {}; }
Operator OperatorFactory::CreateOperator(const std::string &, const std::string &) { return {}; }
bool OperatorFactory::IsExistOp(const char *) { return true; }
bool OperatorFactory::IsExistOp(const std::string &) { return true; }

struct StatusFactory {
  static void *Instance();
};

void *StatusFactory::Instance() {
  static auto *const descriptions = new std::map<uint32_t, std::string>;
  return descriptions;
}

}  // namespace ge
