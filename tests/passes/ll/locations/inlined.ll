; CHECK-NOT: !dbg
; CHECK-NOT: !DI
; CHECK-NOT: Debug Info Version
; CHECK-NOT: unused
define double @outer(double %x, i64 %n) !dbg !4 {
  %first = fneg double %x
  %inlined = fmul double %x, %x, !dbg !7
    #dbg_value(double %x, !10, !DIExpression(), !6)
  %lost = fadd double %inlined, %x
  %merged = fadd double %lost, %x, !dbg !8
  %integer = add i64 %n, 1
  br label %next, !dbg !6
next:
  %dominated = fsub double %merged, %x
  ret double %dominated
}

!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: FullDebug)
!1 = !DIFile(filename: "mod\C3\A8le, line: 9.py", directory: "/home")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(name: "inner", scope: !1, file: !1, spFlags: DISPFlagDefinition, unit: !0)
!4 = distinct !DISubprogram(name: "outer", scope: !1, file: !1, spFlags: DISPFlagDefinition, unit: !0)
!5 = distinct !DILexicalBlock(scope: !3, file: !1, line: 2)
!6 = !DILocation(line: 12, column: 1, scope: !4)
!7 = !DILocation(line: 3, column: 1, scope: !5, inlinedAt: !6)
!8 = !DILocation(line: 0, scope: !3, inlinedAt: !6)
!9 = !{!"unused"}
!10 = !DILocalVariable(name: "x", scope: !4)
