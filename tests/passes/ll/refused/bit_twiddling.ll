; RUN: activity x,out
; CHECK: this `xor`: the bits of an active float are used as another type
define i32 @f(ptr %x, ptr %out, i64 %mask) {
  %bits = load i64, ptr %x
  %flipped = xor i64 %bits, %mask
  store i64 %flipped, ptr %out
  ret i32 0
}
