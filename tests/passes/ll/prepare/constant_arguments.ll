; Inlining, `noinline` or not, decides the test of a divisor and the loop of `x ** 3`.
; CHECK-COUNT-1: define
; CHECK-NOT: fcmp
; CHECK-NOT: phi
; CHECK-NOT: call
; CHECK: ret i32 0
define i32 @f(ptr %memory, i64 %a, i64 %b) {
  %x = sitofp i64 %a to double
  %cube = call double @power(double %x, i64 3)
  %status = call i32 @divide(ptr %memory, double %cube, double 3.0) noinline
  ret i32 %status
}

define i32 @divide(ptr %out, double %x, double %y) noinline {
  %is.zero = fcmp oeq double %y, 0.0
  br i1 %is.zero, label %raise, label %divide
divide:
  %quotient = fdiv double %x, %y
  store double %quotient, ptr %out
  ret i32 0
raise:
  ret i32 1
}

define linkonce_odr double @power(double %x, i64 %n) unnamed_addr {
entry:
  br label %loop
loop:
  %result = phi double [ 1.0, %entry ], [ %result.next, %loop ]
  %square = phi double [ %x, %entry ], [ %square.next, %loop ]
  %bits = phi i64 [ %n, %entry ], [ %bits.next, %loop ]
  %odd = trunc i64 %bits to i1
  %scaled = fmul double %result, %square
  %result.next = select i1 %odd, double %scaled, double %result
  %square.next = fmul double %square, %square
  %bits.next = lshr i64 %bits, 1
  %more = icmp ne i64 %bits.next, 0
  br i1 %more, label %loop, label %done
done:
  ret double %result.next
}
